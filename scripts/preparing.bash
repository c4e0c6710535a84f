# shellcheck shell=bash
# A script's arguments, binary and work folder.

checkout=$(realpath "$(dirname "$0")/..")

die() { echo "$1" >&2 && exit "${2:-1}"; }

# check_count NAME VALUE: it may be empty.
check_count() { [[ $2 =~ ^([1-9][0-9]*)?$ ]] || die "$1 is $2; use a number from 1" 2; }

# choose_parts "KNOWN..." [PART]...: sets `parts`, by default to all that are known.
choose_parts() {
    local part
    parts=("${@:2}")
    ((${#parts[@]})) || read -ra parts <<<"$1"
    for part in "${parts[@]}"; do
        [[ $part =~ ^(${1// /|})$ ]] || die "unknown part $part; use ${1// /, }" 2
    done
}

# enter_work_folder NAME: builds the binary unless GARUA names one, and sets `garua` and `work`.
enter_work_folder() {
    garua=${GARUA:+$(realpath "$GARUA")}
    unset "${!GARUA_@}"
    cd "$checkout" || exit
    if [[ -z $garua ]]; then
        cargo build --release --locked
        garua=$(realpath "${CARGO_TARGET_DIR:-target}/release/garua")
    fi
    work=$(realpath "${CARGO_TARGET_DIR:-target}")/$1
    mkdir -p "$work"
    cd "$work" || exit
}
