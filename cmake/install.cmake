# What is installed where. Each file finds the others by a relative path, so the prefix can move.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(private_lib_dir ${CMAKE_INSTALL_LIBDIR}/troupe) # runtime/installed_file.c looks there
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

file(RELATIVE_PATH bindir_to_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
# The build and the install use the same search path. If they differed, CMake would pad the first
# with empty entries, which mean the current folder.
set_target_properties(troupe PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${bindir_to_libdir}")
set_target_properties(troupe libtroupe troupe-rank PROPERTIES BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS troupe)
install(TARGETS libtroupe EXPORT troupe INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS troupe-rank DESTINATION ${private_lib_dir})
if(TARGET troupe-cuda)
    install(TARGETS troupe-cuda DESTINATION ${private_lib_dir})
endif()
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
install(FILES README.md CHANGELOG.md TYPE DOC)

# The library's own dependencies are private, so the CMake package and troupe.pc name none.
set_target_properties(libtroupe PROPERTIES EXPORT_NAME troupe)
install(EXPORT troupe NAMESPACE troupe:: FILE troupeConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${generated}/troupeConfigVersion.cmake
    COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/troupeConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH prefix_to_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
    ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
configure_file(packaging/troupe.pc.in ${generated}/troupe.pc @ONLY)
install(FILES ${generated}/troupe.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
    message(STATUS "troupe cannot run here, so there is no man page or shell completion")
    return()
endif()

# Installs what `troupe --generate KIND` prints.
function(install_generated kind name folder)
    add_custom_command(OUTPUT ${generated}/${name} DEPENDS troupe VERBATIM
        COMMAND troupe --generate ${kind} > ${generated}/${name})
    target_sources(manuals PRIVATE ${generated}/${name})
    install(FILES ${generated}/${name} DESTINATION ${folder})
endfunction()

add_custom_target(manuals ALL)
install_generated(man troupe.1 ${CMAKE_INSTALL_MANDIR}/man1)
install_generated(bash troupe.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install_generated(zsh _troupe ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
install_generated(fish troupe.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
