#!/usr/bin/env bash
# Usage (root): with-kubernetes.sh COMMAND...
# Runs COMMAND against a throw-away API server, in a network namespace that has only `lo`. It has no
# nodes, so objects are admitted and no pod runs.
set -euo pipefail
if [[ -z ${IN_TESTBED:-} ]]; then IN_TESTBED=1 exec unshare --net "$0" "$@"; fi
ip link set lo up

home=$(mktemp -d -t kubernetes.XXXXXX)
export KUBECONFIG=$home/kubeconfig KUBECACHEDIR=$home/cache ACCELBENCH_KUBERNETES_TESTBED=$home
daemons=()
stop() {
  kill -KILL "${daemons[@]}" 2>/dev/null || true
  rm -rf "$home"
}
trap stop EXIT

openssl genrsa -out "$home/accounts.key" 2048 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >"$home/tokens"
store=http://127.0.0.1:23790
etcd --data-dir "$home/etcd" --unsafe-no-fsync --listen-client-urls $store \
  --advertise-client-urls $store --listen-peer-urls http://127.0.0.1:23800 >"$home/etcd.out" 2>&1 &
daemons+=($!)
kube-apiserver --etcd-servers=$store --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
  --secure-port=16443 --endpoint-reconciler-type=none --cert-dir="$home/certs" \
  --token-auth-file="$home/tokens" --authorization-mode=RBAC --allow-privileged=true \
  --service-account-key-file="$home/accounts.key" --service-account-issuer=https://localhost \
  --service-account-signing-key-file="$home/accounts.key" --service-cluster-ip-range=10.96.0.0/24 \
  --disable-admission-plugins=ServiceAccount >"$home/server.out" 2>&1 &
daemons+=($!)
cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
users: [{name: test, user: {token: "$token"}}]
clusters:
  - name: test
    cluster: {server: "https://127.0.0.1:16443", certificate-authority: "$home/certs/apiserver.crt"}
END
until kubectl --request-timeout=2s get --raw /readyz &>/dev/null && kubectl get namespace default &>/dev/null; do
  ((SECONDS < 120)) || { tail -n 8 "$home"/*.out >&2 && exit 1; }
  sleep 0.5
done
disown -a
"$@"
