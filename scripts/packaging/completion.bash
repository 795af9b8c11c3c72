# Bash completion for psd, psd-worker, psctl and psd-launch. Flags are read from --help.

_psd_complete() {
    local program=$1 word=$2 previous=$3 choices='' i
    COMPREPLY=() # Left empty, it falls back to file names.
    for ((i = 1; i < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} == -- ]] && return
    done
    case $previous in
    -c | --config | --set | --ps | --run-dir | --task | --keep | --model) return ;;
    esac

    if [[ $word == -* ]]; then
        choices=$("$program" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u)
    else
        case ${program##*/} in
        psd-worker) choices='train eval predict' ;;
        psctl) choices='status list get set add rows done save export stop reset keygen' ;;
        esac
        for ((i = 1; i < COMP_CWORD; i++)); do
            [[ " $choices " == *" ${COMP_WORDS[i]} "* ]] && return
        done
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _psd_complete psd psd-worker psctl psd-launch
