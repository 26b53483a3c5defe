# Sourced by tools/test and tools/demo, from the top of the checkout. For Debian 12.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Usage: install_packages PROFILE...      The profiles are those of bindep.txt.
install_packages() {
    local profiles="$*" package missing=()
    for package in $(grep -E "^[^#].* (${profiles// /|})[] ]" bindep.txt | cut -d' ' -f1); do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    # The guests' kernel is fetched later, from the same package lists.
    if [ ${#missing[@]} != 0 ] || [ ! -d "${XDG_CACHE_HOME:-$HOME/.cache}/computevol-lab/kernel" ]; then
        as_root apt-get -qq update
    fi
    [ ${#missing[@]} != 0 ] || return 0
    echo "Installing ${missing[*]}"
    # The lab runs private daemons, so the packages must not start theirs. A machine that has a
    # policy of its own keeps it.
    as_root bash -ec '
        policy=/usr/sbin/policy-rc.d
        if [ ! -e $policy ]; then
            trap "rm -f $policy" EXIT
            printf "#!/bin/sh\nexit 101\n" >$policy
            chmod +x $policy
        fi
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends "$@" >/dev/null
    ' install "${missing[@]}"
}

# Usage: use_venv REQUIREMENT      Makes .venv, and puts it first on PATH.
# COMPUTEVOL_VENV=DIR names a virtualenv that has all that is needed already.
use_venv() {
    local venv=${COMPUTEVOL_VENV:-$PWD/.venv} stamp
    stamp=$venv/installed-$(cat setup.cfg <(echo "$PWD $1") | sha256sum | cut -c-12)
    if [ -z "${COMPUTEVOL_VENV:-}" ] && [ ! -e "$stamp" ]; then
        echo "Installing computevol in $venv"
        [ -x "$venv/bin/pip" ] || /usr/bin/python3 -m venv "$venv"
        "$venv/bin/pip" install -qq --disable-pip-version-check --editable "$1"
        touch "$stamp"
    fi
    PATH=$venv/bin:$PATH:/usr/sbin
    # The command is started many times, so let it keep its byte code.
    unset PYTHONDONTWRITEBYTECODE
}
