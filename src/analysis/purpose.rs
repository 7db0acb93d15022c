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
    "memcached",
    "pgbouncer",
    "pgpool",
    "proxysql",
    "redis",
    "sidecar",
    "stunnel",
    "varnish",
];
const HELPER_NAMES: &[&str] = &[
    "filebeat",
    "fluent-bit",
    "fluentbit",
    "fluentd",
    "git-sync",
    "gke-gcsfuse-sidecar",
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
        } else if ["proxy", "sidecar"].contains(&last_word)
            || PROXY_NAMES.iter().any(is_or_starts_with)
        {
            Self::Proxy
        } else {
            Self::Unknown
        }
    }

    /// Goes by the name, then by the image. A native or injected container is a sidecar whatever
    /// those are, and may carry traffic.
    pub fn of(container: &Container, is_injected: bool) -> Self {
        let purpose = match Self::of_name(&container.name) {
            Self::Unknown => Self::of_name(image_name(container)),
            purpose => purpose,
        };
        match purpose {
            Self::Unknown if container.native || is_injected => Self::Proxy,
            purpose => purpose,
        }
    }
}

/// A web server usually stands in front of the container that does the work, as a second app.
pub fn is_web_server(container: &Container) -> bool {
    const NAMES: [&str; 5] = ["apache", "caddy", "httpd", "nginx", "openresty"];
    NAMES.contains(&container.name.as_str()) || NAMES.contains(&image_name(container))
}

/// A container with a port, and no sign of what that is for, may gossip with the other replicas.
pub(super) fn may_talk_to_peers(container: &Container) -> bool {
    !container.ports.is_empty()
        && ![container.name.as_str(), image_name(container)]
            .map(Purpose::of_name)
            .contains(&Purpose::Proxy)
        && !is_web_server(container)
}

pub fn image_name(container: &Container) -> &str {
    container.repository.rsplit('/').next().unwrap_or_default()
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
