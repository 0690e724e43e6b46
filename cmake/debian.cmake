# Run by CPack on the files that it has staged: follows Debian's conventions, and works out Depends.

if(NOT CPACK_GENERATOR STREQUAL DEB)
    return()
endif()
set(staged ${CPACK_TEMPORARY_DIRECTORY}/usr)

if(EXISTS ${staged}/share/man)
    execute_process(COMMAND gzip -9nr ${staged}/share/man COMMAND_ERROR_IS_FATAL ANY)
    file(RENAME ${staged}/share/zsh/site-functions ${staged}/share/zsh/vendor-completions)
endif()

# CPack's own call of dpkg-shlibdeps would fail without NVIDIA's driver, and would add a
# dependency on it otherwise. This call sees copies of the binaries, from which NVIDIA's libraries
# and our own have been removed.
set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(REMOVE_RECURSE ${scratch})
file(WRITE ${scratch}/debian/control "")
file(GLOB_RECURSE files ${CPACK_TEMPORARY_DIRECTORY}/*)
set(binaries "")
foreach(path ${files})
    file(READ ${path} magic LIMIT 4 HEX)
    if(magic STREQUAL 7f454c46 AND NOT IS_SYMLINK ${path})
        get_filename_component(name ${path} NAME)
        list(APPEND binaries ${name})
        file(COPY_FILE ${path} ${scratch}/${name})
        execute_process(COMMAND patchelf --print-needed ${path} OUTPUT_VARIABLE needed
            COMMAND_ERROR_IS_FATAL ANY)
        string(REGEX MATCHALL "lib(cuda|cublas|troupe)[^\n]*" unwanted "${needed}")
        list(TRANSFORM unwanted PREPEND "--remove-needed;")
        execute_process(COMMAND patchelf --remove-rpath ${unwanted} ${scratch}/${name}
            COMMAND_ERROR_IS_FATAL ANY)
    endif()
endforeach()

execute_process(COMMAND dpkg-shlibdeps -O --warnings=0 ${binaries}
    WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE depends OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "shlibs:Depends=" "" depends ${depends})
# Models are downloaded over HTTPS.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, ${depends}")
