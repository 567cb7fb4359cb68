#!/usr/bin/env bash
# Builds an aarch64 Python with ONNX Runtime, which runs under qemu, as DIR/python. For Debian 12 on x86-64.
# DIR/qemu, DIR/cc and DIR/c++ are the emulator and the cross compilers, and `--tools` stops after those.
# Run it again after a change to the C core, which it builds as DIR/core.so.
# Packages are unpacked and never installed: that needs no root, and registers nothing with the kernel.
set -euo pipefail
[ $# -ge 1 ] || { echo "usage: $0 DIR [--tools]" >&2; exit 2; }
mkdir -p "$1"
folder=$(cd "$1" && pwd)
root=$folder/root
target=$root/usr/aarch64-linux-gnu

write_script() {
  printf '#!/bin/sh\n%s "$@"\n' "$2" >"$folder/$1"
  chmod +x "$folder/$1"
}

unpack_tools() {
  mkdir -p "$folder/debs/lists/partial" "$root"
  # Its own lists of packages, since the system's may be stale and only root can renew them.
  local packages apt
  apt=(-o "Dir::State::lists=$folder/debs/lists" -o "Dir::Cache=$folder/debs" -o "APT::Sandbox::User=$(id -un)")
  apt-get -qq "${apt[@]}" update
  mapfile -t packages < <(
    apt-cache "${apt[@]}" depends --recurse --important g++-aarch64-linux-gnu |
      grep -E '^[a-z].*(aarch64-linux-gnu|arm64-cross)$'
  )
  (cd "$folder/debs" && apt-get -qq "${apt[@]}" download qemu-user-static "${packages[@]}")
  for package in "$folder"/debs/*.deb; do dpkg -x "$package" "$root"; done
  rm -r "$folder/debs"
  find "$root/usr/bin" -name 'qemu-*' ! -name 'qemu-aarch64*' -delete
  # ORT reads the processor's kind there, and crashes on the host's. qemu looks under its own root first.
  mkdir -p "$target/proc"
  for ((core = 0; core < $(getconf _NPROCESSORS_CONF); core++)); do
    printf 'processor\t: %d\n' "$core"
    printf 'Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimddp\n'
    printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n'
  done >"$target/proc/cpuinfo"
  local with_libraries="LD_LIBRARY_PATH='$root/usr/lib/x86_64-linux-gnu' exec"
  write_script cc "$with_libraries '$(echo "$root"/usr/bin/aarch64-linux-gnu-gcc-[0-9]*)' --sysroot='$root'"
  write_script c++ "$with_libraries '$(echo "$root"/usr/bin/aarch64-linux-gnu-g++-[0-9]*)' --sysroot='$root'"
  write_script qemu "exec '$root/usr/bin/qemu-aarch64-static' -cpu \"\${QEMU_CPU:-neoverse-n1}\" -L '$target'"
}

[ -x "$folder/qemu" ] || unpack_tools
[ "${2:-}" != --tools ] || exit 0

prefix=$folder/prefix
[ -e "$prefix/bin/python3.11" ] ||
  CONDA_OVERRIDE_GLIBC=2.34 micromamba create -q -y -p "$prefix" --platform linux-aarch64 \
    -c conda-forge python=3.11 libstdcxx
uv pip install --quiet --compile-bytecode --target "$prefix/lib/python3.11/site-packages" \
  --python-platform aarch64-manylinux_2_28 --python-version 3.11 --only-binary :all: "${ARM_ONNXRUNTIME:-onnxruntime}"
CC=$folder/cc python3 "$(dirname "$0")/../../build_support/core_compiler.py" aarch64 "$folder/core.so" >/dev/null
write_script python "ORTSTRESS_CORE='$folder/core.so' exec '$folder/qemu' '$prefix/bin/python3.11'"
