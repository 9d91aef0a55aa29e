//! Prefetches a list's next page as soon as its `continue` token arrives, so that the server encodes while we
//! decode.

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::task::JoinSet;

use crate::Api;

#[derive(Default)]
pub(super) struct Pages {
    /// The token and the request of the prefetched page. Its body is not read until the watcher asks for it.
    ahead: Option<(String, JoinSet<kube::Result<Response<Incoming>>>)>,
}

impl Pages {
    pub(super) async fn get(&mut self, api: &Api, request: Request<Bytes>) -> kube::Result<Response<Bytes>> {
        let uri = request.uri().clone();
        let headers = request.headers().clone();
        let early = match self.ahead.take() {
            Some((token, mut asked)) if parameter(&uri, "continue") == Some(&token) => {
                asked.join_next().await
            }
            _ => None,
        };
        let (head, mut body) = match early {
            Some(Ok(response)) => response?,
            _ => api.send(request).await?,
        }
        .into_parts();

        let first = body.frame().await.transpose().map_err(kube::Error::HyperError)?;
        let start = first.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        if head.status.is_success()
            && let Some(token) = next_token(&start)
        {
            let kept =
                uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("continue="));
            let path = format!("{}?{}&continue={token}", uri.path(), kept.collect::<Vec<_>>().join("&"));
            let mut next = Request::get(path).body(Bytes::new()).map_err(kube::Error::HttpError)?;
            *next.headers_mut() = headers;
            let (api, mut asked) = (api.clone(), JoinSet::new());
            asked.spawn(async move { api.send(next).await });
            self.ahead = Some((token, asked));
        }
        let mut text = Vec::from(start);
        while let Some(frame) = body.frame().await {
            text.extend_from_slice(&frame.map_err(kube::Error::HyperError)?.into_data().unwrap_or_default());
        }
        Ok(Response::from_parts(head, text.into()))
    }
}

/// Finds the `continue` token at the start of a page and URL-encodes it. `None` also if the items come before the
/// metadata, as with custom resources.
fn next_token(start: &[u8]) -> Option<String> {
    let start = start.utf8_chunks().next()?.valid();
    let (token, _) = start.split_once(r#""items":"#)?.0.split_once(r#""continue":""#)?.1.split_once('"')?;
    Some(form_urlencoded::byte_serialize(token.as_bytes()).collect::<String>()).filter(|it| !it.is_empty())
}

pub(super) fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::next_token;

    #[test]
    fn only_the_lists_own_token_is_followed() {
        let page =
            br#"{"kind":"PodList","metadata":{"resourceVersion":"7","continue":"a-b="},"items":[{"meta"#;
        assert_eq!(next_token(page).as_deref(), Some("a-b%3D"));
        assert_eq!(
            next_token(br#"{"metadata":{},"items":[{"metadata":{"labels":{"continue":"x"}}}]}"#),
            None
        );
        assert_eq!(next_token(br#"{"metadata":{"continue":""},"items":[]}"#), None);
        assert_eq!(next_token(br#"{"metadata":{"continue":"cut sh"#), None);
    }
}
