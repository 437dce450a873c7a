# shellcheck shell=bash disable=SC2034
# The Debian packages that each job needs, and how they get installed.

library_packages=(libbpf-dev libcap-dev libcrypt-dev libdw-dev libelf-dev libgnutls28-dev
    libiberty-dev libisal-dev liblzma-dev libmicrohttpd-dev libpcre2-dev libpfm4-dev libseccomp-dev
    libsystemd-dev libtraceevent-dev libunistring-dev libyajl-dev libyaml-dev)
build_packages=(clang gcc libcap2-bin libc6-dev meson pkg-config "${library_packages[@]}")
test_library_packages=(libcmocka-dev libcurl4-openssl-dev)
test_packages=(curl linux-perf mount openssl prometheus python3-jsonschema python3-prometheus-client
    "${test_library_packages[@]}")
probe_packages=(g++ golang-go lld postgresql)
profile_packages=(g++ golang-go lld musl-tools nodejs postgresql python3 redis-server rustc xz-utils)
request_packages=(golang-go iproute2 iptables nginx nodejs postgresql redis-server)
runtime_packages=(default-jdk-headless gunicorn libc6-dbg libjakarta-annotation-api-java
    libpython3-dev libtomcat10-embed-java nodejs python3 python3-django wrk)
page_packages=(chromium chromium-driver python3-selenium)
drill_packages=(default-jdk-headless golang-go nginx nodejs postgresql redis-server wrk)
lint_packages=(clang-format clang-tidy eslint flake8 mypy node-typescript shellcheck)
vm_packages=(busybox-static cpio gcc-aarch64-linux-gnu golang-go libc6-dev-arm64-cross
    qemu-system-arm qemu-system-x86)
perf_packages=(qemu-user)
deb_packages=(debhelper dpkg-dev)
dist_packages=(mmdebstrap podman)
deploy_packages=(bash-completion buildah git man-db mmdebstrap node-typescript podman systemd
    "${deb_packages[@]}")
kubelet_packages=(buildah busybox-static e2fsprogs mmdebstrap qemu-system-x86)
# Docker's own packages bring these two under another name.
command -v containerd >/dev/null || deploy_packages+=(containerd)
command -v runc >/dev/null || deploy_packages+=(runc) dist_packages+=(runc)
command -v npm >/dev/null || deploy_packages+=(npm) # NodeSource's nodejs has its own
bench_packages=(default-jdk-headless libbpf-tools make nginx nodejs prometheus-node-exporter wrk)
soak_packages=(chromium clang-tidy default-jdk-headless gdb iproute2 procps shellcheck
    "${profile_packages[@]}")
fuzz_packages=(libclang-rt-dev)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

# Servers such as Prometheus are wanted as programs only, so they are neither started nor enabled.
install_packages() {
    local status=0 policy=/usr/sbin/policy-rc.d own_policy=false package
    if [[ ! -e $policy ]]; then
        own_policy=true
        printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
    fi
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        --no-remove "$@" || status=$?
    if $own_policy; then as_root rm "$policy"; fi
    for package; do
        if [[ $package =~ ^(prometheus|containerd|nginx|postgresql|redis) ]] && command -v systemctl >/dev/null; then
            as_root systemctl --quiet disable "$package" || true
        fi
    done
    return "$status"
}

need() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "dev: no apt here; assuming the equivalents of these are installed: $*" >&2
        return
    fi
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    echo "dev: installing ${missing[*]}" >&2
    install_packages "${missing[@]}" >&2
}
