#!/usr/bin/env bash
# Fetches the named agent clients from npm into .tools/clients, for the tests and benchmarks. npm gets a throw-away
# home and cache, and runs none of the packages' scripts. Exits with 77 if a client cannot be had.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

declare -A PACKAGES=(
    [gemini]=@google/gemini-cli@0.72.0
    [claude]=@anthropic-ai/claude-code@2.1.358
    [codex]=@openai/codex@0.177.3
    [opencode]=opencode-ai@1.19.5
    [srt]=@anthropic-ai/sandbox-runtime@0.0.84
    [vite]=vite@8.4.6
    [verdaccio]=verdaccio@6.1.6
    [husky]=husky@9.1.7
    [mcp-sdk]=@modelcontextprotocol/client@2.6.0
)

command -v npm >/dev/null || exit 77
mkdir -p .tools/clients
cd .tools/clients
exec 9>lock
flock 9

for client in "$@"; do
    package=${PACKAGES[$client]}
    [ "$(cat "$client/package" 2>/dev/null)" != "$package" ] || continue
    work=$(mktemp -d "$PWD/work.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    # The user's registry is the one setting that the throw-away home needs.
    registry=$(npm config get registry)
    HOME=$work npm install --silent --prefix "$work/copy" --cache "$work/cache" --registry "$registry" \
        --ignore-scripts --no-package-lock --no-audit --no-fund --fetch-retries 1 "$package" || exit 77
    echo "$package" >"$work/copy/package"
    chmod -R a+rX "$work/copy"
    rm -rf "$client"
    mv "$work/copy" "$client"
    rm -rf "$work"
done
