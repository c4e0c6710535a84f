# shellcheck shell=bash
# Rehearsing scenarios in the work folder.

# shellcheck source=scripts/preparing.bash
source "$(dirname "$0")/preparing.bash"

costly="length(reverse(repeat(concat(n, 'abc'), 4000)))"

# rate_for CORES: the records a second for which `costly` takes so much of a processor of this machine.
rate_for() {
    cat >calibration.toml <<PLAN
sources.in = { type = "generator", count = 50000 }
operators.work = { type = "running", inputs = ["in"], aggregate = { total = "sum($costly)" } }
sinks.out = { type = "file", inputs = ["work"], path = "/dev/null" }
PLAN
    local TIMEFORMAT=%U seconds
    seconds=$({ time "$garua" run calibration.toml 2>/dev/null; } 2>&1)
    awk "BEGIN { printf \"%d\", 50000 / $seconds * $1 }"
}

step() { printf '[[timeline]]\nat = "%ss"\n%s\n' "$1" "$2"; }

# rehearse NAME [SECONDS], with the rest of the scenario on standard input. It runs NAME-plan.toml, and
# NAME.other.toml if that is there, on NAME.network.toml. Leaves the events in NAME.events.
rehearse() {
    local rest plans="'$1-plan.toml'"
    rest=$(cat)
    [[ ! -e $1.other.toml ]] || plans+=", '$1.other.toml'"
    printf 'network = "%s"\nplans = [%s]\n%s\n%s\n' "$1.network.toml" "$plans" "${2:+duration = \"$2s\"}" "$rest" >"$1.toml"
    "$garua" testbed run "$1.toml" >"$1.log" 2>&1 || die "the scenario failed; see $work/$1.log"
    if grep -q 'not enforced' "$1.log"; then die "$(grep 'not enforced' "$1.log")"; fi
    jq '.events' "reports/$1/report.json" >"$1.events"
}
