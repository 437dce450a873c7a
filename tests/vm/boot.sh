# shellcheck shell=bash
# Packs the built programs into an initramfs, and boots the emulated guests: arm64 ones for their
# PMU and their kernels, and x86-64 ones for their many possible CPUs.

: "${root:?}" "${sysroot:?}" "${cache:?}"
logs=$root/build-vm

# add_libraries IMAGE SYSROOT FILE...: the shared libraries that the files need, and so on.
add_libraries() {
    local image=$1 from=$2 name
    shift 2
    for name in $(readelf -d "$@" 2>/dev/null | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u); do
        [[ -e $image/lib/$name ]] && continue
        cp -L "$(find "$from"/{,usr/}lib/*-linux-gnu -maxdepth 1 -name "$name" -print -quit)" \
            "$image/lib/"
        add_libraries "$image" "$from" "$image/lib/$name"
    done
}

# pack_initramfs ARCHITECTURE SYSROOT BUILD [TOOL...]
pack_initramfs() {
    local architecture=$1 from=$2 build=$3 image=$logs/image-$1 program
    shift 3
    rm -rf "$image"
    mkdir -p "$image"/{bin,build/tests,dev,lib,proc,sys,source,tmp,usr/bin}
    ln -s lib "$image/lib64"
    chmod 755 "$image"
    install "$root/tests/vm/init.sh" "$image/init"
    (cd "$root" && cp -r --parents -t "$image/source" config/examples)
    cp "$from/bin/busybox" "$image/bin/"
    cp "$cache/loop-6.1.ko" "$image/lib/"
    for program; do
        cp "$from/usr/bin/$program" "$image/usr/bin/"
    done
    # All that Python needs to start.
    [[ ! -e $image/usr/bin/python3 ]] ||
        (cd "$from" && cp --parents -t "$image" usr/lib/python3.*/{os.py,encodings/{__init__,aliases,utf_8}.py})
    while read -r program; do
        "$architecture-linux-gnu-strip" -w -K 'probed_*' -K 'profiled_*' -K main \
            -o "$image/build/$program" "$build/$program"
    done < <(cd "$build" && find perf_event_exporter tests -maxdepth 1 -type f -executable)
    add_libraries "$image" "$from" "$image"/{usr/bin/*,build/perf_event_exporter,build/tests/*}
    (cd "$image" && find . | cpio --quiet -o -H newc -R 0:0) >"$logs/initramfs-$architecture"
}

# The guest's own clock says nothing of how long it takes.
note_times() {
    local line started=$SECONDS
    while IFS= read -r line; do
        line=${line%$'\r'}
        [[ $line == guest:* ]] && line+=" (at $((SECONDS - started)) s)"
        echo "$line"
    done
}

# boot GUEST [PLAN]
boot() {
    local architecture=aarch64 kernel=${1%-v1} options="console=ttyAMA0 maxcpus=1"
    # With icount an instruction takes one nanosecond, and the PMU counts exactly while a single
    # CPU is online. The second one is there for the hotplug tests.
    local machine=(-M virt -cpu cortex-a57 -smp 2 -icount "shift=0,sleep=off")
    if [[ $1 == x86-* ]]; then
        architecture=x86_64 kernel=x86 options=console=ttyS0
        # On one thread, or the guest can hang when its kernel patches its own code. With icount
        # it doesn't boot.
        machine=(-accel "tcg,thread=single" -cpu max -smp "2,maxcpus=${1#x86-}")
    fi
    timeout 3000 "qemu-system-$architecture" "${machine[@]}" -m "${guest_megabytes:-1536}" -nic none \
        -display none -serial stdio -no-reboot -kernel "$cache/kernel-$kernel" \
        -initrd "$logs/initramfs-$architecture" \
        -append "$options quiet loglevel=3 panic=-1 plan=${2:-$1}" </dev/null |
        note_times >"$logs/guest-$1.log"
}

compare_memory() {
    local few many verdict="  FAILED  "
    few=$(sed -n 's/^memory.current: \([0-9]*\) KiB .* 0-1$/\1/p' "$logs/guest-x86-2.log")
    many=$(sed -n 's/^memory.current: \([0-9]*\) KiB .* 0-239$/\1/p' "$logs/guest-x86-240.log")
    [[ $few && $many ]] && ((many - few <= 8 * 1024)) && verdict="       OK "
    echo "[$verdict] memory_with_240_possible_cpus_is_within_8_mib_of_that_with_2"
}

# run_guests [GUEST [PLAN]]: a skip is a failure here, and so is a guest that doesn't finish.
run_guests() {
    local guest guests=(6.1 6.1-v1 5.10 6.12 6.12-latest newest newest-rt x86-2 x86-240) log=$logs/guests.log
    if (($# > 0)); then
        guests=("$1")
    elif [[ -e $cache/kernel-6.12.122 ]]; then
        guests+=(6.12.122)
    else
        echo "dev: Debian no longer has Linux 6.12.122, so no guest hides a counter's times" >&2
    fi
    pack_initramfs aarch64 "$sysroot" "$root/build-vm" perf prlimit python3 setpriv
    [[ ${guests[*]} == *x86* ]] && pack_initramfs x86_64 / "$root/build"
    # The first takes longest, so it starts first and keeps a CPU.
    for guest in "${guests[@]}"; do
        (($(jobs -pr | wc -l) < $(nproc))) || wait -n || true
        boot "$guest" "${2:-}" &
    done
    wait
    for guest in "${guests[@]}"; do
        cat "$logs/guest-$guest.log"
        grep -q '^guest: done' "$logs/guest-$guest.log" || echo "[  FAILED  ] guest $guest"
    done >"$log"
    (($# > 0)) || compare_memory >>"$log"
    grep -vE '^\[( RUN      |==========|  PASSED  )\]' "$log"
    ! grep -qE '^\[  (FAILED |SKIPPED) \]' "$log"
}
