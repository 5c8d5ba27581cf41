#!/bin/sh
# Usage: fetch_arm64.sh FOLDER PYTHON
# Unpacks Debian's arm64 Python, and NumPy's wheel for it. apt keeps its state in FOLDER, so this needs no root.
set -eu
root=$1
python=$2

if ! command -v qemu-aarch64-static >/dev/null; then
    echo "qemu-aarch64-static was not found. Install it with: apt-get install qemu-user-static" >&2
    exit 1
fi
[ -e "$root/complete" ] && exit 0

mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
: >"$root/apt/status"
arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
        -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt" "$@"
}
# Another source may have no arm64 list. If Debian's own is missing, the next command says so.
arm_apt update || true
arm_apt install --yes --download-only --no-install-recommends python3 libstdc++6
for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3")
"$python" -m pip install --quiet --upgrade --target "$root/site" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --python-version "${version#python}" "numpy>=2"
touch "$root/complete"
