//! Which redirects are followed, and to where.

use http::{
    Method, Request, Response, Uri,
    header::{AUTHORIZATION, LOCATION},
};

/// Points `request` at the address to which `response` redirects it. `None` if it is not to be sent again.
///
/// A 301, 302 or 303 is followed only for a GET, since it would turn any other request into one.
pub(super) fn follow<A, B>(mut request: Request<A>, response: &Response<B>) -> Option<Request<A>> {
    match response.status().as_u16() {
        307 | 308 => {}
        301..=303 if request.method() == Method::GET => {}
        _ => return None,
    }
    let from = request.uri().clone();
    let to = resolve(&from, response.headers().get(LOCATION)?.to_str().ok()?)?;
    let loses_tls = from.scheme_str() == Some("https") && to.scheme_str() != Some("https");
    if to.host() != from.host() || loses_tls {
        request.headers_mut().remove(AUTHORIZATION);
    }
    *request.uri_mut() = to;
    Some(request)
}

fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme_str()?, base.authority()?);
    let url = match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{}/{location}", base.path().rsplit_once('/')?.0),
    };
    url.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next URL, and whether the credentials go there.
    fn next(method: Method, status: u16, location: &str) -> Option<(String, bool)> {
        let request =
            Request::builder().method(method).uri("https://a.example/x/y").header(AUTHORIZATION, "a");
        let response = Response::builder().status(status).header(LOCATION, location).body(()).unwrap();
        let request = follow(request.body(()).unwrap(), &response)?;
        Some((request.uri().to_string(), request.headers().contains_key(AUTHORIZATION)))
    }

    #[test]
    fn credentials_go_neither_to_another_host_nor_out_of_tls() {
        for (location, url, has_credentials) in [
            ("y/", "https://a.example/x/y/", true),
            ("/z?q", "https://a.example/z?q", true),
            ("//b.example/z", "https://b.example/z", false),
            ("http://a.example/z", "http://a.example/z", false),
        ] {
            assert_eq!(next(Method::POST, 307, location), Some((url.into(), has_credentials)));
        }
    }

    #[test]
    fn a_post_never_becomes_a_get() {
        assert!(next(Method::GET, 302, "/z").is_some() && next(Method::POST, 302, "/z").is_none());
    }
}
