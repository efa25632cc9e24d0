# Installers for the checks, which source this file. Each does nothing when its tools are there.
tools="${LAYERS_TOOLS:-$HOME/.cache/layers}"

install_debian() {
    local root=()
    dpkg -s "$@" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || root=(sudo)
    "${root[@]}" apt-get update -qq
    "${root[@]}" apt-get install -qq -y --no-install-recommends "$@"
}

# use_rust VERSION TARGET..., which needs micromamba: puts conda-forge's Rust first on the path, with the standard library of each target.
use_rust() {
    local prefix="$tools/rust-$1" target
    [ -d "$prefix" ] || micromamba create -qy -p "$prefix" -c conda-forge --no-deps "rust=$1" "rust-std-$(rustc --print host-tuple)=$1"
    for target in "${@:2}"; do
        [ -d "$prefix/lib/rustlib/$target" ] || micromamba install -qy -p "$prefix" -c conda-forge --no-deps "rust-std-$target=$1"
    done
    export PATH="$prefix/bin:$PATH"
}
