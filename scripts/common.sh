# Shared by the scripts in this folder, which source it. Moves to the repository's root.
# shellcheck shell=bash

set -euo pipefail
caller_dir=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Debian's and Ubuntu's package names.
example_packages=(g++ cmake ninja-build libeigen3-dev libcli11-dev zlib1g-dev nlohmann-json3-dev
  libpng-dev libvulkan-dev mesa-vulkan-drivers dataset-fashion-mnist)
test_packages=("${example_packages[@]}" libgtest-dev libgmock-dev librapidcheck-dev
  libbenchmark-dev libblas-dev libdlpack-dev vulkan-validationlayers
  libopenmpi-dev openmpi-bin)

have() { command -v "$1" > /dev/null; }

# Installs those of the given packages that are missing. Where it cannot, it says what to install
# and goes on, since they may be there by other means.
install_packages() {
  if ! have apt-get; then
    echo "This is not Debian or Ubuntu. Install the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    dpkg-query -W -f '${Status}\n' "$package" 2> /dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! have sudo; then
      echo "Without root or sudo, these packages cannot be installed: ${missing[*]}" >&2
      return
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Installs conda-forge's packages into build/NAME, once, and prints that prefix. Needs micromamba.
conda_prefix() {
  local prefix=$PWD/build/$1 packages=("${@:2}")
  if [[ $(cat "$prefix/packages.txt" 2> /dev/null) != "${packages[*]}" ]]; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${packages[@]}" >&2 ||
      return
    echo "${packages[*]}" > "$prefix/packages.txt"
  fi
  echo "$prefix"
}

# One compiler to a core, as long as each has 3 GiB of memory.
job_count() {
  local cores by_memory
  cores=$(nproc 2> /dev/null || getconf _NPROCESSORS_ONLN)
  by_memory=$(awk '/^MemTotal/ { print int($2 / 3e6) }' /proc/meminfo 2> /dev/null || echo "$cores")
  echo $((by_memory < 1 ? 1 : by_memory < cores ? by_memory : cores))
}
