//! The TLS settings of a client. kube and rustls verify the server.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{
    Config,
    client::ConfigExt,
    config::{AuthInfo, ExecConfig},
};
use secrecy::ExposeSecret;
use tokio_rustls::rustls::{
    ClientConfig, Error, InconsistentKeys, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::errors::describe;

/// Builds the settings. `plugin` is a credential plugin to run for a client certificate.
pub(super) fn settings(config: &Config, plugin: Option<ExecConfig>) -> Result<ClientConfig, String> {
    let user = &config.auth_info;
    let mut config = config.clone();
    config.auth_info = AuthInfo { exec: plugin, ..AuthInfo::default() };
    if config.accept_invalid_certs {
        config.root_cert = Some(Vec::new());
    } else if let Some(authorities) = &mut config.root_cert {
        // Go skips the certificates of a bundle that it cannot parse.
        authorities.retain(|der| RootCertStore::empty().add(der.as_slice().into()).is_ok());
        if authorities.is_empty() {
            return Err("the certificate authority holds no certificate in PEM".into());
        }
    }
    let mut tls = config.rustls_client_config();
    if tls.is_err() && config.root_cert.is_none() {
        // The system may have no authorities. That matters only once a server has to be verified.
        config.root_cert = Some(Vec::new());
        tls = config.rustls_client_config();
    }
    let mut tls = tls.map_err(|error| describe(&error))?;
    if let Some(identity) = identity(user, tls.crypto_provider())? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

/// The client certificate and its key. kube's way to set them refuses X.509 version 1, which servers accept.
fn identity(user: &AuthInfo, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, String> {
    let chain = pem("client certificate", user.client_certificate_data.as_deref(), &user.client_certificate)?;
    let Some(chain) = chain else { return Ok(None) };
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|it| !it.is_empty()).ok_or("the client certificate is not in PEM")?;

    let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let key = pem("client key", key_data, &user.client_key)?.ok_or("the client certificate has no key")?;
    let key =
        PrivateKeyDer::from_pem_slice(&key).map_err(|_| "the client key is not in PEM, or is encrypted")?;
    let key = provider.key_provider.load_private_key(key).map_err(
        |_| "the client key cannot be used; make one of RSA with 2048 to 4096 bits, P-256, P-384 or Ed25519",
    )?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err("the client key does not belong to the client certificate".into())
        }
        _ => Ok(Some(identity)),
    }
}

/// The contents of a kubeconfig's `-data` field, or else of its file.
fn pem(name: &str, data: Option<&str>, file: &Option<String>) -> Result<Option<Vec<u8>>, String> {
    let bytes = match (data, file) {
        (Some(data), _) => {
            BASE64_STANDARD.decode(data).map_err(|_| format!("the {name} is not in base64"))?
        }
        (None, Some(file)) => std::fs::read(file).map_err(|error| format!("cannot read {file}: {error}"))?,
        (None, None) => return Ok(None),
    };
    Ok(Some(String::from_utf8_lossy(&bytes).replace('\u{feff}', "").into_bytes()))
}
