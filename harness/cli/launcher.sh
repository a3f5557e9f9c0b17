#!/bin/sh
# The command that a wheel puts on the path. The executable itself lies inside the package.
self=$(readlink -f -- "$0")
prefix=${self%/*/*}
package=
# Several versions of Python may share one prefix; the last install is the one that wrote this.
for folder in "$prefix"/lib*/python3*/*-packages/gradparity "$prefix"/gradparity; do
  [ -x "$folder/bin/gradparity" ] || continue
  if [ -z "$package" ] || [ "$folder" -nt "$package" ]; then package=$folder; fi
done
[ -n "$package" ] && exec "$package/bin/gradparity" "$@"
echo "gradparity: its package is not under $prefix: install it again" >&2
exit 2
