# shellcheck shell=bash
# Finds a program, or installs it with whichever package manager this machine has.

if ((EUID == 0)); then
  # PostgreSQL refuses to run as root, and `nobody` can't reach root's home.
  cache=${DEV_CACHE:-/var/cache/unstale-dev}
else
  cache=${DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/unstale-dev}
fi

conda=$(type -P micromamba || type -P mamba || type -P conda || true)

say() { printf 'dev: %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

fail() {
  say "$*"
  exit 1
}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  printf '%s\n' "$output" | tail -n 20 >&2
  return 1
}

# from_conda FOLDER PACKAGE...
from_conda() {
  local prefix=$cache/$1
  shift
  [[ $conda && $1 ]] || return 1
  say "installing $* from conda-forge into $prefix"
  (umask 022 && quietly "$conda" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@")
}

apt_get() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  quietly "${apt[@]}" "$@"
}

from_apt() {
  have apt-get && [[ $1 ]] || return 1
  say "installing $* with apt"
  apt_get update && apt_get install --yes --no-remove --no-install-recommends "$@"
}

# unpack_from_apt PROGRAM PACKAGE...: takes one program from the first package that exists.
unpack_from_apt() (
  program=$1
  shift
  have apt-get || return 1
  say "unpacking $program from apt into $cache/$program"
  mkdir -p "$cache/$program/bin" && cd "$cache/$program" && apt_get update || return
  for package; do
    apt-get download "$package" &>/dev/null && break
  done
  dpkg-deb --extract ./*.deb package && mv "package/usr/bin/$program" bin/ && rm -rf package ./*.deb
)

from_brew() {
  have brew && [[ $1 ]] || return 1
  say "installing $* with Homebrew"
  quietly brew install "$@"
}

# locate PROGRAM CHECK: prints the first copy for which `CHECK PATH` succeeds.
locate() {
  local program=$1 check=$2 path
  for path in "$cache/$program/bin/$program" "$(type -P "$program" || true)" \
    /usr/sbin/"$program" /usr/lib/{postgresql,jvm}/*/bin/"$program" \
    {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/{postgresql@18,openjdk,mariadb,mysql-client}/bin/"$program"; do
    if [[ -x $path ]] && "$check" "$path"; then
      printf '%s\n' "$path"
      return
    fi
  done
  return 1
}

# provide VARIABLE PROGRAM CHECK CONDA APT BREW: exports the program's path, unless the variable is set.
# The last three are its package's names, empty where there is none.
provide() {
  local variable=$1 program=$2 check=$3 path=${!1:-}
  if [[ ! $path ]] && ! path=$(locate "$program" "$check"); then
    from_conda "$program" "$4" || from_apt "$5" || from_brew "$6" || true
    if ! path=$(locate "$program" "$check"); then
      say "found no usable $program and could not install one; install it, or set $variable to its path"
      return 1
    fi
  fi
  export "$variable=$path"
}

# Like `provide`, but takes conda-forge's copy over an installed one: it is newer, and the same everywhere.
provide_newest() {
  [[ ${!1:-} || -x $cache/$2/bin/$2 ]] || from_conda "$2" "$4" || true
  provide "$1" "$2" "$3" '' "$5" "$6"
}
