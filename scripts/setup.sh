# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, and builds. It writes only to stderr and
# never reads stdin, so both stay free for the program.

root=$(cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.." && pwd)
build=$(realpath -m "${TROUPE_BUILD:-$root/build}")
venv=$root/.venv

if ! command -v nvcc >/dev/null && [[ -x /usr/local/cuda/bin/nvcc ]]; then
    PATH=$PATH:/usr/local/cuda/bin
fi

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 1
}

# packages_missing GROUP...
packages_missing() {
    local group package probe
    while read -r group package probe; do
        [[ " $* " == *" $group "* ]] || continue
        eval "$probe" </dev/null &>/dev/null && continue
        # Until pkg-config is there, only dpkg knows which libraries are.
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            echo "$package"
    done <"$root/scripts/packages"
}

# packages_install GROUP...
packages_install() {
    local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    mapfile -t missing < <(packages_missing "$@")
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null ||
        die "install your system's equivalents of these Debian packages: ${missing[*]}"

    local remedy="as root, run: apt-get update && apt-get install ${missing[*]}"
    if (($(id -u) != 0)); then
        command -v sudo >/dev/null || die "packages are missing; $remedy"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing ${missing[*]}"
    # One broken source fails the update, though the install may need nothing from it.
    "${apt[@]}" update </dev/null >&2 || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >&2 ||
        die "packages are still missing; $remedy"
}

python_install() {
    local python=${PYTHON:-python3} wanted=$root/tests/requirements.txt
    cmp -s "$wanted" "$venv/requirements.txt" && return
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "the tests need Python 3.11 or later: set PYTHON to one"
    say "Installing tests/requirements.txt into .venv (about 5 GB, mostly PyTorch)"
    [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv" >&2
    "$venv/bin/pip" install --quiet --no-compile --requirement "$wanted" </dev/null >&2
    cp "$wanted" "$venv/requirements.txt"
}

# The package that has promtool may also start a Prometheus server, so it is unpacked, not installed.
promtool_install() {
    [[ ! -x $venv/bin/promtool ]] && ! command -v promtool >/dev/null || return 0
    command -v apt-get >/dev/null || die "install promtool, which comes with Prometheus"
    say "Unpacking promtool into .venv"
    local folder
    folder=$(mktemp -d)
    # Without root this fails, and the lists that are there may still do.
    apt-get -qq update </dev/null &>/dev/null || true
    (cd "$folder" && { apt-get -qq download promtool || apt-get -qq download prometheus; }) \
        </dev/null &>/dev/null || die "cannot download promtool; as root, run: apt-get update"
    dpkg-deb --extract "$folder"/*.deb "$folder/files"
    mv "$folder/files/usr/bin/promtool" "$venv/bin/"
    rm -r "$folder"
}

# build_configure [CMAKE_OPTION...]
build_configure() {
    # The variable, unlike -G, yields to a build folder that was made with another generator.
    CMAKE_GENERATOR=Ninja cmake -S "$root" -B "$build" --log-level=NOTICE "$@" </dev/null >&2
}

build_all() {
    cmake --build "$build" --parallel "$(nproc)" </dev/null >&2
}

# The release of Debian or Ubuntu that this machine runs, as "bookworm".
release_codename() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release | grep . || die "this needs Debian or Ubuntu"
}
