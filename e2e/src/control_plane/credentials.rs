//! Throwaway keys, certificates and tokens for one control plane.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::process::Scratch;

/// The `kubernetes` Service, where a pod looks for the API server. The serving certificate names it.
pub(crate) const SERVICE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1)), 443);

pub(crate) struct Credentials {
    /// The certificate that clients trust, as a PEM file.
    pub(crate) authority: PathBuf,
    pub(super) authority_der: Vec<u8>,
    /// The token of a member of `system:masters`.
    pub(crate) admin: String,
    /// The certificate and key of another administrator, in PEM.
    pub(crate) client: String,
    /// The token of `system:kube-scheduler`.
    pub(crate) kube_scheduler: String,
    /// What `kube-apiserver` needs to use all this.
    pub(super) flags: Vec<String>,
}

impl Credentials {
    pub(super) fn generate(scratch: &Scratch) -> Self {
        Self::try_generate(scratch).expect("keys and certificates can be generated")
    }

    fn try_generate(scratch: &Scratch) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "berth-e2e");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let serving_key = KeyPair::generate()?;
        let serving = CertificateParams::new(["127.0.0.1".to_owned(), SERVICE.ip().to_string()])?
            .signed_by(&serving_key, &authority)?;
        let (mut client, client_key) = (CertificateParams::default(), KeyPair::generate()?);
        client.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let client = client.signed_by(&client_key, &authority)?.pem() + &client_key.serialize_pem();
        let account_key = KeyPair::generate()?;

        let [admin, kube_scheduler] = [(); 2].map(|()| format!("{:032x}", fastrand::u128(..)));
        let tokens = format!("{admin},admin,1,system:masters\n{kube_scheduler},system:kube-scheduler,2\n");

        let file =
            |flag: &str, contents: String| format!("--{flag}={}", scratch.write(flag, contents).display());
        let flags = vec![
            file("tls-cert-file", serving.pem()),
            file("tls-private-key-file", serving_key.serialize_pem()),
            file("service-account-key-file", account_key.public_key_pem()),
            file("service-account-signing-key-file", account_key.serialize_pem()),
            file("client-ca-file", authority.pem()),
            file("token-auth-file", tokens),
            "--service-account-issuer=https://kubernetes.default.svc".to_owned(),
        ];
        Ok(Self {
            authority: scratch.write("ca.crt", authority.pem()),
            authority_der: authority.der().to_vec(),
            admin,
            client,
            kube_scheduler,
            flags,
        })
    }
}
