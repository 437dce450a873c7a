# shellcheck shell=bash
# Fetches arm64 libraries and tools, and the guests' kernels, from the host's own apt sources into $cache.

: "${cache:?}" "${library_packages:?}" "${test_library_packages:?}"
sysroot=$cache/sysroot
apt_sources=() # by default the host's

arm_apt() {
    local program=$1
    shift
    "$program" -qq -o Dir::State="$cache/apt/state" -o Dir::State::status="$cache/apt/status" \
        -o Dir::Cache="$cache/apt" -o APT::Architecture=arm64 -o APT::Architectures=arm64,amd64 \
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1 "${apt_sources[@]}" "$@"
}

fetch_sysroot() {
    local package link
    arm_apt apt-get clean
    arm_apt apt-get install --download-only --no-install-recommends "$@"
    for package in "$cache"/apt/archives/*.deb; do
        dpkg-deb -x "$package" "$sysroot"
    done
    # Absolute links would lead the linker to the host's libraries.
    while read -r link; do
        ln -sfnr "$sysroot$(readlink "$link")" "$link"
    done < <(find "$sysroot" -type l -lname '/*')
}

# Turns apt to the releases before and after the host's, on the host's own mirror.
use_other_releases() {
    local suite
    for suite in bullseye trixie-backports; do
        echo "deb $(debian_mirror) $suite main"
    done >"$cache/apt/other.list"
    apt_sources=(-o Dir::Etc::SourceList="$cache/apt/other.list" -o Dir::Etc::SourceParts=-)
    arm_apt apt-get update
}

# fetch_kernel NAME VERSION_REGEX SED_SCRIPT [ARCHITECTURE [FLAVOUR]]: the script picks one of the
# builds, oldest first
fetch_kernel() {
    local build package architecture=${4:-arm64} flavour=${5:-cloud}
    build=$(arm_apt apt-cache pkgnames linux-image- |
        sed -nE "s/^linux-image-($2-$flavour-$architecture)\$/\1/p" | sort -V | sed -n "$3")
    # Since Linux 7 the image has a package of its own.
    package=linux-binary-$build
    arm_apt apt-cache show "$package" >/dev/null 2>&1 || package=linux-image-$build
    (cd "$cache" && arm_apt apt-get download "$package:$architecture")
    dpkg-deb --fsys-tarfile "$cache/$package"_*.deb |
        tar -xO --wildcards '*/vmlinuz*' >"$cache/kernel-$1"
    if [[ $1 == 6.1 ]]; then # a block device, for one test
        dpkg-deb --fsys-tarfile "$cache/$package"_*.deb |
            tar -xO --wildcards '*/block/loop.ko' >"$cache/loop-6.1.ko"
    fi
    rm "$cache/$package"_*.deb
}

write_cross_file() {
    local libraries=$sysroot/usr/lib/aarch64-linux-gnu
    cat >"$cache/cross.ini" <<END
[binaries]
c = ['aarch64-linux-gnu-gcc', '--sysroot=$sysroot']
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
[built-in options]
c_args = ['-idirafter', '$sysroot/usr/include']
c_link_args = ['-L$libraries', '-Wl,-rpath-link=$libraries:$sysroot/lib/aarch64-linux-gnu']
[properties]
sys_root = '$sysroot'
pkg_config_libdir = ['$libraries/pkgconfig', '$sysroot/usr/share/pkgconfig']
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
}

prepare_guest() {
    local packages=(libc6-dev busybox-static util-linux linux-perf python3
        "${library_packages[@]}" "${test_library_packages[@]}")
    local stamp
    # With the week, so that a new kernel of a series is fetched.
    stamp="$cache ${packages[*]} $(cksum <"${BASH_SOURCE[0]}") $(date +%G-%V)"
    [[ $stamp != "$(cat "$cache/stamp" 2>/dev/null)" ]] || return 0
    echo "dev: fetching arm64 libraries and kernels" >&2
    rm -rf "$cache"
    mkdir -p "$cache"/apt/{state/lists/partial,archives/partial} "$sysroot"
    touch "$cache/apt/status"
    arm_apt apt-get update || true
    fetch_sysroot "${packages[@]}"
    fetch_kernel 6.1 '6\.1\.0-[0-9]+' "\$p"
    fetch_kernel x86 '6\.1\.0-[0-9]+' "\$p" amd64
    fetch_kernel 6.12 '6\.12\.[0-9]+\+deb12' 1p
    fetch_kernel 6.12-latest '6\.12\.[0-9]+\+deb12' "\$p"
    # The one release that hides a counter's times from BPF. Debian keeps old ones only for a while.
    if arm_apt apt-cache show linux-image-6.12.122+deb12-cloud-arm64 >/dev/null 2>&1; then
        fetch_kernel 6.12.122 '6\.12\.122\+deb12' 1p
    fi
    use_other_releases
    fetch_kernel 5.10 '5\.10\.0-[0-9]+' "\$p"
    fetch_kernel newest '[0-9.]+\+deb13' "\$p"
    fetch_kernel newest-rt '[0-9.]+\+deb13' "\$p" arm64 rt
    write_cross_file
    echo "$stamp" >"$cache/stamp"
}
