#!/bin/sh
# Generates the passwords and the console token. Existing ones are kept, since the volumes store the passwords.
set -eu
cd "$(dirname "$0")"
umask 077

generate_secret() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

[ -e .env ] || printf 'POSTGRES_PASSWORD=%s\nGRAFANA_PASSWORD=%s\n' "$(generate_secret)" "$(generate_secret)" >.env
mkdir -p secrets
[ -e secrets/console_token ] || printf '%s\n' "$(generate_secret)" >secrets/console_token
# Compose preserves the file mode, and the container runs as another user. The directory's mode restricts access.
chmod 644 secrets/console_token

echo "Grafana's password, for admin, is in $PWD/.env"
echo "The console's token is in $PWD/secrets/console_token"
