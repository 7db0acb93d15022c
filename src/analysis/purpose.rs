//! What a container's name suggests that it is for. Names only propose: measurements decide.

use crate::model::Container;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// Nothing marks it as a sidecar, so it may be an app.
    #[default]
    Unknown,
    /// A sidecar that may carry traffic, and so may need replicas.
    Proxy,
    /// A sidecar that ships logs, fetches secrets or reports metrics.
    Helper,
}

const PROXY_NAMES: &[&str] = &[
    "consul-dataplane",
    "daprd",
    "envoy",
    "haproxy",
    "kuma-sidecar",
    "memcached",
    "pgbouncer",
    "pgpool",
    "proxysql",
    "redis",
    "stunnel",
    "varnish",
];
const HELPER_NAMES: &[&str] = &[
    "filebeat",
    "fluent-bit",
    "fluentbit",
    "fluentd",
    "git-sync",
    "otc-container",
    "promtail",
    "shutdown-manager",
    "vector",
    "xray-daemon",
];
/// The last word of a name, as in `vault-agent`.
const HELPER_ENDINGS: &[&str] = &[
    "agent",
    "collector",
    "exporter",
    "forwarder",
    "logger",
    "logs",
    "reload",
    "reloader",
    "shipper",
];

impl Purpose {
    pub fn of_name(name: &str) -> Self {
        let last_word = name.rsplit('-').next().unwrap_or(name);
        let is_or_starts_with = |known: &&str| {
            name.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        if HELPER_NAMES.contains(&name) || HELPER_ENDINGS.contains(&last_word) {
            Self::Helper
        } else if last_word == "proxy" || PROXY_NAMES.iter().any(is_or_starts_with) {
            Self::Proxy
        } else if last_word == "sidecar" || is_or_starts_with(&"sidecar") {
            Self::Helper
        } else {
            Self::Unknown
        }
    }

    /// Goes by the name, then by the image. A native or injected container is a sidecar whatever
    /// those are, and may carry traffic.
    pub fn of(container: &Container, is_injected: bool) -> Self {
        let image = container.repository.rsplit('/').next().unwrap_or_default();
        let purpose = match Self::of_name(&container.name) {
            Self::Unknown => Self::of_name(image),
            purpose => purpose,
        };
        match purpose {
            Self::Unknown if container.native || is_injected => Self::Proxy,
            purpose => purpose,
        }
    }
}

pub fn is_known_sidecar(name: &str) -> bool {
    Purpose::of_name(name) != Purpose::Unknown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_decide() {
        for (names, purpose) in [
            (&["istio-proxy", "envoy-sidecar", "consul-dataplane-web"][..], Purpose::Proxy),
            (&["vault-agent", "configmap-reload", "gke-gcsfuse-sidecar"], Purpose::Helper),
            (&["catalogs", "proxy-admin", "envoyage", "nginx"], Purpose::Unknown),
        ] {
            assert!(names.iter().all(|name| Purpose::of_name(name) == purpose), "{names:?}");
        }
    }
}
