#!/bin/sh
# PID 1 of a runner on an engine. It runs the image's entrypoint, reaps orphans, and keeps the
# container alive whatever the learner kills.
#   init.sh MODE [ENTRYPOINT...] sleep DURATION
# MODE is "optional" if the entrypoint may fail. Docker passes "--".
mode=$1
shift
for duration; do :; done

# Succeeds if the entrypoint has started its sleep. Sets `ancestors` to the processes that wait for it.
find_sleep() {
    for directory in /proc/[0-9]*; do
        # `read` drops the NUL bytes between the words.
        words=
        read -r words <"$directory/cmdline"
        case $words in "sleep$duration" | "/bin/sleep$duration" | "/usr/bin/sleep$duration") ;; *) continue ;; esac
        pid=${directory#/proc/}
        ancestors=
        while [ "$pid" != "$entrypoint" ] && read -r stat <"/proc/$pid/stat"; do
            # The parent is the second field after the name.
            pid=${stat##*) }
            pid=${pid#* }
            pid=${pid%% *}
            ancestors="$ancestors $pid"
        done
        [ "$pid" != "$entrypoint" ] || return 0
    done
    return 1
}

# An entrypoint may run its sleep as the learner, who can then kill it. Those that wait for the sleep
# would stop their services, and some would kill every process, so they are suspended.
# Exits with 3 if the entrypoint ends before it has started its sleep.
suspend_entrypoint() {
    tries=0
    until find_sleep; do
        kill -0 "$entrypoint" || exit 3
        tries=$((tries + 1))
        { [ $tries -lt 100 ] && sleep 0.1; } || sleep 2
    done
    for pid in $ancestors; do kill -STOP "$pid"; done
}

# Not code 0: a pod would count as succeeded, and lose the reason of an eviction.
trap 'exit 143' INT TERM
sleep "$duration" &
own_sleep=$!
if [ $# -gt 2 ]; then
    "$@" &
    entrypoint=$!
    suspend_entrypoint 2>/dev/null &
    wait $!
    if [ $? = 3 ] && [ "$mode" != optional ]; then
        # Some entrypoints run only as PID 1. One that is broken fails again, and Nomad reports its code.
        kill "$own_sleep"
        exec "$@"
    fi
fi
while :; do
    wait "$own_sleep"
    [ $? -gt 128 ] || exit 127
    sleep "$duration" &
    own_sleep=$!
done
