# shellcheck shell=bash
# Runs cases of tests/runtimes in arm64 guests, with the Java and node of two releases of Debian.
# It goes on from prepare.sh and boot.sh.

: "${root:?}" "${cache:?}" "${logs:?}" "${sysroot:?}"

# fetch_runtimes RELEASE PACKAGE...
fetch_runtimes() {
    local sysroot=$cache/runtimes-$1
    [[ ! -e $sysroot/.complete ]] || return 0
    echo "deb $(debian_mirror) $1 main" >"$cache/apt/runtimes.list"
    # shellcheck disable=SC2034 # for arm_apt
    local apt_sources=(-o Dir::Etc::SourceList="$cache/apt/runtimes.list" -o Dir::Etc::SourceParts=-)
    shift
    arm_apt apt-get update
    fetch_sysroot default-jre-headless libc6-dbg nodejs python3 "$@"
    rm -rf "$sysroot"/usr/share/{doc,locale,man}
    touch "$sysroot/.complete"
}

# The kernel unpacks one archive over the other.
add_runtimes() {
    local from=$cache/runtimes-$1 image=$logs/image-runtimes
    rm -rf "$image"
    mkdir -p "$image"/{source/tests/support,lib,build/tests}
    cp -r "$root/tests/runtimes" "$image/source/tests/"
    cp "$root/tests/support/support.py" "$image/source/tests/support/"
    cp -r "$root/build/tests/java" "$image/build/tests/"
    ln -s ../build "$image/source/build"
    cp -L "$(find "$from" -path '*-linux-gnu/ld-linux-aarch64.so.1')" "$image/lib/"
    (cd "$from" && find . -mindepth 1 ! -path './bin*' | cpio --quiet -o -H newc -R 0:0 &&
        cd "$image" && find . -mindepth 1 | cpio --quiet -o -H newc -R 0:0) >>"$logs/initramfs-aarch64"
}

# run_runtime_guest RELEASE [PLAN]
run_runtime_guest() {
    local log=$logs/guest-6.12.log
    pack_initramfs aarch64 "$sysroot" "$root/build-vm"
    add_runtimes "$1"
    guest_megabytes=3072 boot 6.12 "${2:-runtimes}"
    cat "$log"
    grep -q '^guest: done' "$log" && ! grep -q '^\[  FAILED  \]' "$log"
}

run_runtime_guests() {
    fetch_runtimes bookworm
    fetch_runtimes trixie openjdk-25-jre-headless
    run_runtime_guest bookworm "$@" && run_runtime_guest trixie "$@"
}
