//! Chooses the proxy for a request, by the rules of Go's HTTP client.

use std::sync::Arc;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

/// Go never applies the environment's proxy to these.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

#[derive(Clone)]
pub(super) struct Proxies(Arc<Matcher>);

impl Proxies {
    pub(super) fn none() -> Self {
        Self(Matcher::builder().build().into())
    }

    /// A kubeconfig's `proxy-url`, which `NO_PROXY` does not override.
    pub(super) fn always(url: &str) -> Result<Self, String> {
        let proxies = Self(Matcher::builder().all(url).build().into());
        // The matcher ignores a URL that it cannot use. The error does not quote it, since it may hold a password.
        match proxies.for_url(&Uri::from_static("https://localhost")) {
            Some(_) => Ok(proxies),
            None => Err("proxy-url: expected a URL that starts with http://, https:// or socks5://".into()),
        }
    }

    pub(super) fn from_env(server: &Uri) -> Self {
        Self::from_variables(server, |name| std::env::var(name).ok())
    }

    fn from_variables(server: &Uri, lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| {
            let values = [lookup(name), lookup(&name.to_lowercase())];
            values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
        };
        let default_port = if server.scheme_str() == Some("https") { 443 } else { 80 };
        let port = format!(":{}", server.port_u16().unwrap_or(default_port));
        let (no_proxy, mut direct) = (variable("NO_PROXY"), vec![LOOPBACK]);
        // The matcher knows neither `host:port` nor `*.domain`, and its `*` does not cover addresses.
        for entry in no_proxy.split(',').map(str::trim) {
            if entry == "*" {
                return Self::none();
            }
            direct.push(entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['*', '[', ']']));
        }
        let matcher = Matcher::builder().http(variable("HTTP_PROXY")).https(variable("HTTPS_PROXY"));
        Self(matcher.no(direct.join(",")).build().into())
    }

    pub(super) fn for_url(&self, url: &Uri) -> Option<Intercept> {
        self.0.intercept(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(url: &'static str, variable: &str, no_proxy: &str) -> bool {
        let url = Uri::from_static(url);
        let lookup = |name: &str| match name {
            "no_proxy" => Some(no_proxy.into()),
            _ => Some(if name == variable { "proxy.example:3128" } else { "" }.into()),
        };
        Proxies::from_variables(&url, lookup).for_url(&url).is_some()
    }

    #[test]
    fn each_scheme_has_its_own_variable_and_loopback_has_none() {
        assert!(is_proxied("https://api.example", "HTTPS_PROXY", ""));
        assert!(is_proxied("https://api.example", "https_proxy", ""));
        assert!(is_proxied("http://api.example", "HTTP_PROXY", ""));
        assert!(!is_proxied("http://api.example", "HTTPS_PROXY", ""));
        assert!(!is_proxied("https://api.example", "ALL_PROXY", ""));
        for url in ["https://localhost:6443", "https://127.0.0.2", "https://[::1]:6443"] {
            assert!(!is_proxied(url, "HTTPS_PROXY", ""), "{url}");
        }
    }

    #[test]
    fn no_proxy_takes_domains_ports_ranges_and_stray_commas() {
        for (url, no_proxy, expected) in [
            ("https://api.example", "other.example,", true),
            ("https://api.example", " , api.example,", false),
            ("https://api.example", "example", false),
            ("https://api.example", "*.example", false),
            ("https://api.example", "api.example:443", false),
            ("https://api.example:6443", "api.example:443", true),
            ("https://192.0.2.1", "192.0.2.0/24", false),
            ("https://192.0.2.1", "a,*", false),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", false),
        ] {
            assert_eq!(is_proxied(url, "HTTPS_PROXY", no_proxy), expected, "{url} with {no_proxy}");
        }
    }
}
