# Sourced by the scripts: defines $root, $venv and ensure_venv.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
venv=$root/.venv

# ensure_venv run|dev: install Victor into $venv, unless that is done. "dev" adds what tests need.
ensure_venv() {
    local profile=$1 wanted
    # An editable install points at the checkout, so a move calls for a new one too.
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    is_installed || install_locked </dev/null >&2
}

is_installed() {
    local stamp=$venv/installed-$profile
    [[ -x $venv/bin/python && -f $stamp && $(<"$stamp") == "$wanted" ]]
}

find_python() {
    local name
    for name in "$venv/bin/python" python3 python3.{14,13,12,11} python; do
        if "$name" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$name" -I -c 'import sys; print(sys.executable)'
            return
        fi
    done
    echo "Victor needs Python 3.11 or later, and there is none on PATH." >&2
    return 1
}

install_locked() (
    python=$(find_python)
    cd "$root"
    # Two first runs take turns. The lock lasts until this subshell closes the file.
    exec 9<pyproject.toml
    "$python" -I -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
    is_installed && return

    echo "Installing Victor into $venv. Later runs skip this step."
    rm -f "$venv"/installed-*
    if [[ $python != "$venv/bin/python" ]]; then
        "$python" -I -m venv --clear --without-pip "$venv"
    fi
    packages=(--quiet --constraint constraints.txt)
    if [[ $profile == run ]]; then
        packages+=(--editable '.[acp,anthropic,openai]')
    else
        # The pip that ships with Python 3.11 does not know dependency groups.
        "$python" -I -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["dependency-groups"]["dev"], sep="\n")' \
            <pyproject.toml >"$venv/dev-requirements.txt"
        packages+=(--editable '.[acp,anthropic,bedrock,cluster,gemini,mcp,notify,ollama,openai,openrouter,otel]')
        packages+=(--requirement .venv/dev-requirements.txt)
    fi
    if command -v uv >/dev/null; then
        uv pip install --python "$venv/bin/python" "${packages[@]}"
    else
        if ! "$venv/bin/python" -I -m ensurepip >/dev/null; then
            echo "This Python has no pip. Install uv, or python3-venv on Debian and Ubuntu."
            return 1
        fi
        "$venv/bin/python" -I -m pip install --disable-pip-version-check --no-compile "${packages[@]}"
    fi
    # Where Python may not write bytecode, each process of a test would compile its libraries anew.
    [[ $profile == run ]] || "$venv/bin/python" -I -m compileall -qq -j0 "$venv/lib" || true
    echo "$wanted" | tee "$venv/installed-run" >"$venv/installed-$profile"
)
