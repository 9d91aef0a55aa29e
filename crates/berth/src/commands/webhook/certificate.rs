//! The serving certificate. Its files are read at each handshake, so a renewal needs no restart.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{ClientHello, ResolvesServerCert},
        sign::CertifiedKey,
    },
};

#[derive(Debug)]
pub(super) struct Certificate {
    files: [PathBuf; 2],
    provider: Arc<CryptoProvider>,
    /// The last certificate and key that could be read, and the last error since then.
    state: Mutex<(Arc<CertifiedKey>, Option<String>)>,
}

impl Certificate {
    pub(super) fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
        let files = [chain.into(), key.into()];
        #[allow(
            deprecated,
            reason = "ring is the provider that the client uses; a second would add to the binary"
        )]
        let provider = Arc::new(ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider.clone());
        let config = config.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let certificate = Self { state: Mutex::new((read(&files, &provider)?, None)), files, provider };
        Ok(Arc::new(config.with_no_client_auth().with_cert_resolver(Arc::new(certificate))).into())
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let (current, trouble) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        match read(&self.files, &self.provider) {
            Ok(new) => {
                if new.cert != current.cert {
                    tracing::info!("serving a new certificate");
                }
                (*current, *trouble) = (new, None);
            }
            Err(cause) if trouble.as_ref() != Some(&cause) => {
                tracing::warn!("{cause}; keeping the certificate that was in force");
                *trouble = Some(cause);
            }
            Err(_) => {}
        }
        Some(current.clone())
    }
}

/// Reads the certificate and its key. An error never quotes a file, which may hold a private key.
fn read(
    [chain_file, key_file]: &[PathBuf; 2],
    provider: &CryptoProvider,
) -> Result<Arc<CertifiedKey>, String> {
    let fault = |file: &Path, cause: &dyn std::fmt::Display| format!("{}: {cause}", file.display());
    let pem = |file: &Path| {
        let text = fs::read_to_string(file).map_err(|error| fault(file, &error))?;
        Ok::<_, String>(text.replace('\u{feff}', "").into_bytes())
    };
    let chain = CertificateDer::pem_slice_iter(&pem(chain_file)?).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| fault(chain_file, &"expected a certificate in PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(&pem(key_file)?);
    let key = key.map_err(|_| fault(key_file, &"expected a private key in PEM"))?;
    CertifiedKey::from_der(chain, key, provider).map(Arc::new).map_err(|error| {
        fault(key_file, &format_args!("not a usable key for {}: {error}", chain_file.display()))
    })
}
