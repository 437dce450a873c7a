# shellcheck shell=bash
# Takes commands, flags and events from the program itself, so that it can't fall behind.

_perf_event_exporter_events() {
    "$1" list 2>/dev/null | awk '/^  [^ ]/ { print $1 }'
}

_perf_event_exporter() {
    local cur prev words choices name index
    _init_completion -s -n : || return
    # What follows "once --" is a command line of its own.
    for ((index = 1; index < COMP_CWORD; index++)); do
        if [[ ${COMP_WORDS[index]} == -- && " ${words[*]} " == *" once "* ]]; then
            _command_offset $((index + 1))
            return
        fi
    done
    case $prev in
    --duration | --repeat) return ;;
    --format)
        choices="prometheus table"
        [[ " ${words[*]} " != *" why "* ]] || choices="text json"
        ;;
    --*.file | check-config) _filedir && return ;;
    --path.*) _filedir -d && return ;;
    --log.level) choices="debug info warn error" ;;
    --log.format) choices="logfmt json" ;;
    -e | --event) choices=$(_perf_event_exporter_events "$1") ;;
    *)
        if [[ $cur == -* ]]; then
            choices=$("$1" --help | grep -oP '^  (-., )?\K--[a-z.-]+(?![A-Za-z.-])')
            for name in $("$1" --help | grep -oP 'config says: \K.*'); do
                choices+=" --collector.$name --no-collector.$name"
            done
        elif [[ " ${words[*]} " == *" explain "* ]]; then
            choices=$(_perf_event_exporter_events "$1")
        else
            choices=$("$1" --help | grep -oP '^  \K[a-z][a-z-]+')
        fi
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
    __ltrim_colon_completions "$cur"
}

complete -F _perf_event_exporter perf_event_exporter
