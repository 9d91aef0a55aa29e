//! A real Chromium, driven over WebDriver on loopback.

use std::env;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use http::Method;
use serde_json::{Value, json};

use crate::process::{Process, Scratch};
use crate::{eventually, loopback};

/// Without these, Chromium calls its maker's servers.
const FLAGS: [&str; 7] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// Dropping it kills the browser.
pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
    scratch: Scratch,
}

fn find(program: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(program)).find(|it| it.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on PATH: install Debian's chromium and chromium-driver"))
}

async fn post(address: SocketAddr, path: &str, body: Value) -> Value {
    let reply = loopback::fetch(Method::POST, address, path, body.to_string()).await;
    let (status, reply) = reply.expect("chromedriver answers");
    assert_eq!(status, 200, "{path} {body}: {reply}");
    serde_json::from_str::<Value>(&reply).expect("the reply is JSON")["value"].take()
}

impl Browser {
    // WebDriver's codes for keys that type no text.
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const RIGHT: &str = "\u{e014}";

    pub async fn start() -> Self {
        let (scratch, address) = (Scratch::new(), loopback::free_address());
        // A browser that is killed leaves its temporary files behind.
        let folder = scratch.path("tmp");
        std::fs::create_dir(&folder).expect("the temporary folder is writable");
        let command = [
            format!("TMPDIR={}", folder.display()),
            find("chromedriver").display().to_string(),
            format!("--port={}", address.port()),
        ];
        let driver = Process::spawn("env".as_ref(), &command, &scratch);
        eventually("chromedriver to listen", || async {
            driver.assert_running();
            TcpStream::connect(address).map(drop)
        })
        .await;
        let mut args = Vec::from(FLAGS.map(String::from));
        // Chromium's sandbox refuses to start as root.
        let is_root = std::fs::metadata("/proc/self").is_ok_and(|it| it.uid() == 0);
        args.extend(is_root.then(|| "--no-sandbox".into()));
        let options = json!({
            "goog:chromeOptions": {"binary": find("chromium"), "args": args},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let reply = post(address, "/session", json!({"capabilities": {"alwaysMatch": options}})).await;
        let session = reply["sessionId"].as_str().expect("a session").into();
        let browser = Self { address, session, _driver: driver, scratch };
        browser.emulate(1400, "light").await;
        browser
    }

    /// Saves the page as a file, and opens that.
    pub async fn open(&self, page: &str) {
        let file = self.scratch.write("page.html", page);
        self.command("url", json!({"url": format!("file://{}", file.display())})).await;
    }

    /// Sets the window's width, and whether the user prefers `light` or `dark`.
    pub async fn emulate(&self, width: u32, scheme: &str) {
        let window = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        for (name, params) in [("setDeviceMetricsOverride", window), ("setEmulatedMedia", media)] {
            let command = json!({"cmd": format!("Emulation.{name}"), "params": params});
            self.command("goog/cdp/execute", command).await;
        }
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// The text of each visible element that a CSS selector matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!("{all}.filter((it) => it.checkVisibility()).map((it) => it.textContent)");
        serde_json::from_value(self.evaluate(&texts).await).expect("a list of texts")
    }

    /// Presses one key after another.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.command("actions", json!({"actions": [keyboard]})).await;
    }

    /// What was logged since the last call: script errors, and whatever the page's policy refused.
    pub async fn console(&self) -> Vec<Value> {
        serde_json::from_value(self.command("se/log", json!({"type": "browser"})).await).expect("a list")
    }

    async fn command(&self, path: &str, body: Value) -> Value {
        post(self.address, &format!("/session/{}/{path}", self.session), body).await
    }
}
