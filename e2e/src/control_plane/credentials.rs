//! Throwaway keys, certificates and tokens for one control plane.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey};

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
    /// The same certificate as X.509 version 1, in DER.
    pub(crate) client_version_1: Vec<u8>,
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
        let client = client.signed_by(&client_key, &authority)?;
        let client_version_1 = as_version_1(client.der(), authority.key())?;
        let client = client.pem() + &client_key.serialize_pem();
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
            client_version_1,
            kube_scheduler,
            flags,
        })
    }
}

/// Removes the version from a certificate that has no extensions, and signs it again. rcgen writes only version 3.
fn as_version_1(certificate: &[u8], issuer: &KeyPair) -> Result<Vec<u8>, rcgen::Error> {
    const SEQUENCE: u8 = 0x30;
    const BIT_STRING: u8 = 0x03;
    let (fields, rest) = decode(decode(certificate).0);
    let (algorithm, (_version, fields)) = (decode(rest).0, decode(fields));
    let signed = encode(SEQUENCE, fields);
    let signature = encode(BIT_STRING, &[vec![0], issuer.sign(&signed)?].concat());
    Ok(encode(SEQUENCE, &[signed, encode(SEQUENCE, algorithm), signature].concat()))
}

/// The contents of the first DER value, and the bytes after it.
fn decode(der: &[u8]) -> (&[u8], &[u8]) {
    match *der {
        [_, 0x82, high, low, ref rest @ ..] => rest.split_at(u16::from_be_bytes([high, low]).into()),
        [_, 0x81, length, ref rest @ ..] | [_, length, ref rest @ ..] => rest.split_at(length.into()),
        _ => panic!("a DER value is cut short"),
    }
}

fn encode(tag: u8, contents: &[u8]) -> Vec<u8> {
    let head = match (contents.len() as u16).to_be_bytes() {
        [0, length @ ..0x80] => vec![tag, length],
        [0, length] => vec![tag, 0x81, length],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head, contents].concat()
}
