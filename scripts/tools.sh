# Source this to put gcloud, OpenTofu, etcd, Kubernetes, helm, Lua and actionlint on PATH, installing the missing ones.
tools=${LBADDR_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/lbaddr/tools}
export PATH=$PATH:$tools/bin

missing=()
need() { command -v "$1" >/dev/null || missing+=("$2"); }
need gcloud google-cloud-sdk
need tofu opentofu
need etcd etcd
need kube-apiserver kubernetes-server=1.34
need kubectl kubernetes-client=1.34
need helm kubernetes-helm
need lua lua
need openssl openssl
need actionlint actionlint

provider_folder() { find "$tools" -type d -path '*/plugins/registry.terraform.io' -print -quit 2>/dev/null || true; }
[ -n "${LBADDR_TOFU_PLUGINS:-}$(provider_folder)" ] || missing+=(terraform-provider-google)

if [ ${#missing[@]} -gt 0 ]; then
  if ! command -v micromamba >/dev/null; then
    echo "Install micromamba, or these packages by hand: ${missing[*]}" >&2
    return 1
  fi
  [ -d "$tools/conda-meta" ] && verb=install || verb=create
  micromamba "$verb" --yes --quiet --prefix "$tools" --channel conda-forge "${missing[@]}"
fi

# The folder that OpenTofu uses as its mirror of providers.
export LBADDR_TOFU_PLUGINS=${LBADDR_TOFU_PLUGINS:-$(dirname "$(provider_folder)")}
