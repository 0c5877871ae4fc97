use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use crate::{Scratch, unique};

/// A private certificate authority, and one certificate of its own for servers and clients alike.
pub struct Ca {
    folder: Scratch,
}

impl Ca {
    /// The certificate is valid for `localhost` and `127.0.0.1`.
    pub fn new() -> Self {
        Self::for_hosts(&["localhost", "127.0.0.1"])
    }

    /// The certificate is valid for these names only.
    pub fn for_hosts(hosts: &[&str]) -> Self {
        Self::generate(hosts).expect("generate certificates")
    }

    fn generate(hosts: &[&str]) -> Result<Self, rcgen::Error> {
        let folder = Scratch::new("ca");

        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, unique("authority"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority_key = KeyPair::generate()?;
        folder.write("ca.pem", authority.self_signed(&authority_key)?.pem());

        let mut leaf = CertificateParams::new(hosts.iter().map(|host| host.to_string()).collect::<Vec<_>>())?;
        leaf.distinguished_name.push(DnType::CommonName, hosts[0]);
        leaf.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        folder.write("certificate.pem", leaf.signed_by(&key, &Issuer::new(authority, authority_key))?.pem());
        folder.write("key.pem", key.serialize_pem());
        Ok(Self { folder })
    }

    /// The authority's own certificate (PEM), which clients must trust.
    pub fn path(&self) -> PathBuf {
        self.folder.join("ca.pem")
    }

    /// The certificate that it issued (PEM).
    pub fn certificate(&self) -> PathBuf {
        self.folder.join("certificate.pem")
    }

    /// That certificate's private key (PEM, PKCS #8).
    pub fn key(&self) -> PathBuf {
        self.folder.join("key.pem")
    }

    /// A copy for a server to keep, so that it can restart after the original is dropped.
    pub(crate) fn duplicate(&self) -> Self {
        let folder = Scratch::new("ca");
        crate::scratch::copy_folder(self.folder.path(), folder.path());
        Self { folder }
    }
}

impl Default for Ca {
    fn default() -> Self {
        Self::new()
    }
}
