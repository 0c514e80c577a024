#!/bin/sh
# Switches the probe on in every Enroot and Pyxis container. Install as /etc/enroot/hooks.d/60-warpwatch.sh.
# It keeps the image's own PYTHONPATH, and never stops a container from starting.
folder=/run/warpwatch
[ -d "$folder" ] || exit 0
echo "$folder $folder none x-create=dir,bind,ro,nosuid,nodev,noexec" | enroot-mount --root "$ENROOT_ROOTFS" - || exit 0
own=$(sed -n 's/^PYTHONPATH=//p' "$ENROOT_ENVIRON" | tail -n 1)
printf 'PYTHONPATH=%s\n' "$folder${own:+:$own}" >>"$ENROOT_ENVIRON"
