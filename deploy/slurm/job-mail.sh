#!/bin/sh
# Slurm's MailProg: adds `warpwatch job` to the mail at a job's end. Slurm calls it with: -s SUBJECT ADDRESS.
# It runs on the controller and is no prolog or epilog, so no failure of it can drain a node.
WARPWATCH=/opt/warpwatch/bin/warpwatch
MAIL=/usr/bin/mail
export WARPWATCH_CONFIG=/etc/warpwatch/job-mail.toml # the server, and a viewer's token

case $SLURM_JOB_MAIL_TYPE in
Ended | Failed | "Reached time limit") ;;
*) exec "$MAIL" "$@" </dev/null ;;
esac

if [ -z "$WARPWATCH_MAIL_DETACHED" ]; then
    # Slurm ends a mail program that takes long, and the job's last minute has yet to arrive.
    WARPWATCH_MAIL_DETACHED=1 setsid --wait sh -c '"$0" "$@" &' "$0" "$@" </dev/null >/dev/null 2>&1
    exit 0
fi

# A job without GPUs, or a server that is down, gives the usual mail with an empty body.
timeout 300 "$WARPWATCH" job --user "$SLURM_JOB_USER" --cluster "$SLURM_CLUSTER_NAME" --wait 3m -- "$SLURM_JOB_ID" |
    "$MAIL" "$@"
