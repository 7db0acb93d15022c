//! The worker threads of the proxies that have a fixed number. Each thread can use one core.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, Visitor};

/// Envoy, and the programs that start one and pass their concurrency on to it.
const ENVOY_NAMES: [&str; 5] = ["envoy", "istio-proxy", "proxyv2", "consul-dataplane", "kuma-dp"];
const CONSUL_DEFAULT: u32 = 2;

/// What a container's `env` or `args` say about threads.
///
/// Every pod passes through here, so the lists are read word by word and nothing is copied. In
/// both of them a value is the word that follows its name.
#[derive(Default)]
pub(super) struct ThreadSettings {
    linkerd_min: Option<u32>,
    linkerd_max: Option<u32>,
    /// Linkerd takes a share of the node's cores, which the pod does not tell.
    linkerd_ratio: bool,
    /// Zero is one thread for each core of the node.
    envoy: Option<u32>,
    awaited: Option<Setting>,
}

#[derive(Clone, Copy)]
enum Setting {
    LinkerdMin,
    LinkerdMax,
    LinkerdRatio,
    Concurrency,
    IstioProxyConfig,
}

/// `None` for any other program, and for a proxy that sizes itself by its limit or its node.
pub(super) fn worker_threads(
    name: &str,
    repository: &str,
    env: &ThreadSettings,
    args: &ThreadSettings,
) -> Option<u32> {
    let program = repository.rsplit('/').next().unwrap_or(repository);
    let is = |proxy: &str| name.starts_with(proxy) || program.starts_with(proxy);
    let threads = if is("linkerd-proxy") {
        let most = if env.linkerd_ratio { env.linkerd_max? } else { env.linkerd_max.unwrap_or(1) };
        most.max(env.linkerd_min.unwrap_or(1))
    } else if is("consul-dataplane") {
        args.envoy.unwrap_or(CONSUL_DEFAULT)
    } else if ENVOY_NAMES.into_iter().any(is) {
        args.envoy.or(env.envoy)?
    } else {
        return None;
    };
    (threads > 0).then_some(threads)
}

impl ThreadSettings {
    fn read(&mut self, word: &str) {
        if let Some(setting) = self.awaited.take() {
            self.set(setting, word);
        }
        let (name, value) = match word.strip_prefix('-').and_then(|_| word.split_once('=')) {
            Some((flag, value)) => (flag, Some(value)),
            None => (word, None),
        };
        let setting = match name {
            "LINKERD2_PROXY_CORES" | "LINKERD2_PROXY_CORES_MIN" => Setting::LinkerdMin,
            "LINKERD2_PROXY_CORES_MAX" => Setting::LinkerdMax,
            "LINKERD2_PROXY_CORES_MAX_RATIO" => Setting::LinkerdRatio,
            "--concurrency" | "-envoy-concurrency" | "--envoy-concurrency" => Setting::Concurrency,
            "PROXY_CONFIG" => Setting::IstioProxyConfig,
            _ => return,
        };
        match value {
            Some(value) => self.set(setting, value),
            None => self.awaited = Some(setting),
        }
    }

    fn set(&mut self, setting: Setting, value: &str) {
        #[derive(serde::Deserialize)]
        struct ProxyConfig {
            concurrency: u32,
        }
        let number = value.parse().ok();
        match setting {
            Setting::LinkerdMin => self.linkerd_min = self.linkerd_min.max(number),
            Setting::LinkerdMax => self.linkerd_max = number.filter(|&threads| threads > 0),
            Setting::LinkerdRatio => self.linkerd_ratio = value.parse().is_ok_and(|r: f64| r > 0.0),
            Setting::Concurrency => self.envoy = number,
            Setting::IstioProxyConfig => {
                self.envoy = serde_json::from_str(value).ok().map(|c: ProxyConfig| c.concurrency)
            }
        }
    }
}

impl<'de> Deserialize<'de> for ThreadSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut settings = Self::default();
        deserializer.deserialize_any(&mut settings)?;
        Ok(settings)
    }
}

impl<'de> DeserializeSeed<'de> for &mut ThreadSettings {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Takes any value, so that an odd variable or argument never makes a pod unreadable.
impl<'de> Visitor<'de> for &mut ThreadSettings {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of variables or arguments")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_key::<IgnoredAny>()?.is_some() {
            fields.next_value_seed(&mut *self)?;
        }
        Ok(())
    }

    fn visit_str<E>(self, word: &str) -> Result<(), E> {
        self.read(word);
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.read(&number.to_string());
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::model::PodShape;

    fn threads(name: &str, env: &[(&str, &str)], args: Value) -> Option<u32> {
        let env: Value =
            env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let spec = json!({"containers": [{"name": name, "env": env, "args": args}]});
        serde_json::from_str::<PodShape>(&spec.to_string()).unwrap().containers[0].threads
    }

    #[test]
    fn linkerd_has_one_thread_unless_its_variables_give_more() {
        let linkerd = |env: &[(&str, &str)]| threads("linkerd-proxy", env, Value::Null);
        let (min, max) = ("LINKERD2_PROXY_CORES_MIN", "LINKERD2_PROXY_CORES_MAX");
        let ratio = ("LINKERD2_PROXY_CORES_MAX_RATIO", "0.5");
        assert_eq!(linkerd(&[]), Some(1));
        assert_eq!(linkerd(&[("LINKERD2_PROXY_CORES", "3")]), Some(3));
        assert_eq!(linkerd(&[(min, "2"), (max, "6")]), Some(6));
        assert_eq!(linkerd(&[(min, "2"), ratio]), None);
        assert_eq!(linkerd(&[ratio, (max, "4")]), Some(4));
        assert_eq!(linkerd(&[(max, "many")]), Some(1));
    }

    #[test]
    fn envoy_has_the_threads_that_it_is_started_with() {
        let config = [("PROXY_CONFIG", "{\"concurrency\":4}\n")];
        assert_eq!(threads("envoy", &[], json!(["--concurrency", 2, true, -1, 0.5])), Some(2));
        assert_eq!(threads("envoy", &[], json!(["--concurrency=0"])), None);
        assert_eq!(threads("istio-proxy", &[("PROXY_CONFIG", "{}")], json!([])), None);
        assert_eq!(threads("istio-proxy", &config, json!([])), Some(4));
        assert_eq!(threads("istio-proxy", &config, json!(["--concurrency", "2"])), Some(2));
        assert_eq!(threads("consul-dataplane", &[], json!([])), Some(2));
        assert_eq!(threads("consul-dataplane-web", &[], json!(["-envoy-concurrency=8"])), Some(8));
        assert_eq!(threads("celery", &[], json!(["--concurrency", "2"])), None);
    }
}
