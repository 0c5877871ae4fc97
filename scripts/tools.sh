# shellcheck shell=bash disable=SC2154 # `dev` sets $root, and install.sh sets $cache.
# What each of ./dev's commands needs. The harness reads the variables (tests/harness/src/tool.rs).

# librdkafka is built from source, and the harness's clean-up uses pgrep.
need_compilers() {
  have cargo || fail "Rust is missing: see https://rustup.rs"
  have cc && have c++ && have make && have pgrep && have pkg-config && pkg-config --exists openssl zlib && return
  if [[ $OSTYPE == darwin* ]]; then
    xcode-select -p >/dev/null || fail "the C compiler is missing: run xcode-select --install"
    from_brew pkgconf openssl@3 && return
  else
    from_apt build-essential pkg-config libssl-dev zlib1g-dev procps && return
  fi
  fail "install C and C++ compilers, make, pkg-config, pgrep, and the headers of OpenSSL and zlib"
}

is_redis_7() { [[ $("$1" --version) =~ v=([0-9]+) ]] && ((BASH_REMATCH[1] >= 7)); }
# MariaDB installs a `mysqld` too.
is_mysql_8() { [[ $("$1" --version) != *MariaDB* && $("$1" --version) =~ Ver\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 8)); }
is_java_25() { [[ $("$1" --version 2>/dev/null) =~ ^[a-z]+\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 25)); }

need_postgres() { provide_newest HARNESS_POSTGRES postgres true postgresql postgresql postgresql@18; }
need_redis() { provide_newest HARNESS_REDIS redis-server is_redis_7 redis-server redis-server redis; }
need_mysql() { provide HARNESS_MYSQL mysqld is_mysql_8 mysql-server mysql-server-core-8.0 mysql; }
need_mysql_client() { provide HARNESS_MYSQLCLIENT mysql true mysql-client mariadb-client-core mysql-client; }
need_shellcheck() { provide SHELLCHECK shellcheck true shellcheck shellcheck shellcheck; }

# The core packages have no service, so installing them starts nothing.
need_mariadb() {
  provide HARNESS_MARIADB mariadbd true '' mariadb-server-core mariadb
  provide HARNESS_MARIADBINSTALL mariadb-install-db true '' mariadb-server-core mariadb
  provide MY_PRINT_DEFAULTS my_print_defaults true '' mariadb-client-core mariadb
}

# fetch_jars WHAT POM FOLDER: puts the POM's dependencies in FOLDER/libs, unless they are there.
fetch_jars() {
  local pom=$2 home=$3 download
  [[ -d $home/libs ]] && return
  provide MAVEN mvn true maven maven maven || return
  say "downloading $1 from Maven Central into $home"
  mkdir -p "$home" && download=$(mktemp -d "$home/download.XXXXXX") || return
  PATH=$(dirname "$HARNESS_JAVA"):$PATH quietly "$MAVEN" --quiet --batch-mode --file "$pom" \
    dependency:copy-dependencies -DoutputDirectory="$download/libs" || return
  # Moved only when whole, so that an interrupted download is never taken for a finished one.
  [[ -d $home/libs ]] || mv "$download/libs" "$home/" || return
  rm -rf "$download"
}

checksum() { cksum | cut -d ' ' -f 1; }

need_java() { provide HARNESS_JAVA java is_java_25 'openjdk>=25' openjdk-25-jre-headless openjdk; }

need_kafka() {
  need_java || return
  [[ ${HARNESS_KAFKA:-} ]] && return
  local pom=$root/scripts/kafka/pom.xml home
  # The harness keeps a class archive beside the jars, which fits only this Kafka on this Java.
  home=$cache/kafka-$({ cat "$pom" && "$HARNESS_JAVA" --version; } | checksum)
  fetch_jars "Apache Kafka" "$pom" "$home" || return
  export HARNESS_KAFKA=$home
}

# Debezium and its consumer.
need_peer() {
  need_java
  provide JAVAC javac is_java_25 'openjdk>=25' openjdk-25-jdk-headless openjdk
  local peer=$root/bench/peer
  export HARNESS_PEER
  HARNESS_PEER=$cache/peer-$(checksum <"$peer/pom.xml")
  fetch_jars Debezium "$peer/pom.xml" "$HARNESS_PEER"
  cmp -s "$peer/Invalidator.java" "$HARNESS_PEER/Invalidator.java" && return
  quietly "$JAVAC" --release 25 -proc:none -cp "$HARNESS_PEER/libs/*" -d "$HARNESS_PEER/classes" \
    "$peer/Invalidator.java"
  cp "$peer/Invalidator.java" "$HARNESS_PEER/"
}

# conda-forge's Prometheus has no promtool, and installing Debian's would start a server.
need_promtool() {
  [[ ${HARNESS_PROMTOOL:-} ]] || locate promtool true >/dev/null || unpack_from_apt promtool promtool prometheus || true
  provide HARNESS_PROMTOOL promtool true '' '' prometheus
}

need_servers() {
  need_compilers
  need_postgres
  need_redis
  need_kafka
}

need_everything() {
  need_servers
  need_mysql
  need_mysql_client
  need_mariadb
  provide HARNESS_PGBOUNCER pgbouncer true '' pgbouncer pgbouncer
  provide HARNESS_JQ jq true jq jq jq
  provide HARNESS_COMPOSE docker-compose true docker-compose docker-compose docker-compose
  need_promtool
  need_peer
}
