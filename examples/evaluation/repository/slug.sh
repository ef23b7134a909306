#!/bin/sh
# Makes a title fit for a URL.
echo "$1" | tr '[:upper:]' '[:lower:]' | sed 's/[^a-z0-9]/-/g'
