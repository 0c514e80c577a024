#!/bin/sh
# Runs a command in an Apptainer image with the probe on: apptainer-exec.sh IMAGE COMMAND...
# For every container, add `bind path = /run/warpwatch` to apptainer.conf and use the Slurm task prolog.
folder=/run/warpwatch
image=$1
shift
# The path is extended inside the container, to keep the image's own PYTHONPATH.
exec apptainer exec --nv --bind "$folder:$folder:ro" "$image" \
    sh -c 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"' "$folder" "$@"
