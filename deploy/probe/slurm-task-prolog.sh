#!/bin/sh
# Switches the probe on for every Slurm task. In slurm.conf: TaskProlog=/etc/slurm/warpwatch-task-prolog.sh
# Slurm applies the `export` lines that a task prolog prints. A missing folder does no harm.
folder=/run/warpwatch
case ":$PYTHONPATH:" in
*":$folder:"*) ;;
*) printf 'export PYTHONPATH=%s\n' "$folder${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
