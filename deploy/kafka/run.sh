#!/usr/bin/env bash
# A real single-node Apache Kafka on loopback, in the foreground, for development and tests.
#
#   run.sh [NAME=VALUE ...]   broker properties, which override those in server.properties
#   run.sh --classpath        print Kafka's classpath, for compiling a plugin
#
#   KAFKA_PORT, KAFKA_CONTROLLER_PORT   9092, and the port after it
#   KAFKA_DATA                          a persistent data directory; default: a temporary one
#   KAFKA_CLASSPATH                     additional classes, such as a policy plugin
#   KAFKA_SCRAM                         a SCRAM user to create: 'SCRAM-SHA-512=[name=N,password=P]'
set -euo pipefail

script_directory=$(cd "$(dirname "$0")" && pwd)
port=${KAFKA_PORT:-9092}
controller_port=${KAFKA_CONTROLLER_PORT:-$((port + 1))}

java_major=$(java -version 2>&1 | sed -nE 's/.* version "([0-9]+).*/\1/p' || true)
if [ "${java_major:-0}" -lt 25 ] || ! command -v mvn >/dev/null; then
  echo "The local broker needs Java 25 or later, and Maven 3.10 or later, on PATH" >&2
  exit 69 # EX_UNAVAILABLE, on which the tests skip
fi

classpath_file=$script_directory/target/classpath
if ! [ "$classpath_file" -nt "$script_directory/pom.xml" ] || ! [ -f "$(cut -d: -f1 "$classpath_file")" ]; then
  echo "Fetching Apache Kafka with Maven..." >&2
  mvn -q -B -f "$script_directory/pom.xml" dependency:build-classpath -Dmdep.outputFile="$classpath_file.$$" >&2
  mv "$classpath_file.$$" "$classpath_file"
fi

[ "${1:-}" != --classpath ] || exec cat "$classpath_file"

data_directory=${KAFKA_DATA:-$(mktemp -d)}
[ -n "${KAFKA_DATA:-}" ] || trap 'rm -rf "$data_directory"' EXIT
mkdir -p "$data_directory"
{
  cat "$script_directory/server.properties"
  printf '%s\n' \
    "listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller_port" \
    "controller.quorum.voters=1@127.0.0.1:$controller_port" \
    "log.dirs=$data_directory/logs" \
    "$@"
} >"$data_directory/server.properties"

# A small heap and only the C1 compiler, for faster start-up and less CPU contention with the workers.
java=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$(cat "$classpath_file")${KAFKA_CLASSPATH:+:$KAFKA_CLASSPATH}")
if ! [ -f "$data_directory/logs/meta.properties" ]; then
  "${java[@]}" kafka.tools.StorageTool format --config "$data_directory/server.properties" \
    --cluster-id ZW5naW5ld2F0Y2gtbG9jYQ ${KAFKA_SCRAM:+--add-scram "$KAFKA_SCRAM"} >/dev/null
fi

echo "Starting Kafka on 127.0.0.1:$port. Stop it with Ctrl-C." >&2
"${java[@]}" kafka.Kafka "$data_directory/server.properties" &
broker_pid=$!
trap 'kill "$broker_pid" 2>/dev/null; wait "$broker_pid" || true; exit 0' INT TERM HUP
wait "$broker_pid"
