//! Keys, tokens and certificates, made anew for each test.

use std::{sync::Arc, time::SystemTime};

use aws_lc_rs::signature::Ed25519KeyPair;
use jsonwebtoken::{Algorithm, AlgorithmFamily, EncodingKey, Header, jwk::Jwk};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub struct SigningKey {
    header: Header,
    key: EncodingKey,
}

impl SigningKey {
    pub fn new(id: &str, algorithm: Algorithm) -> Self {
        let generate = |kind| KeyPair::generate_for(kind).unwrap().serialize_der();
        let key = match algorithm {
            Algorithm::ES256 => EncodingKey::from_ec_der(&generate(&rcgen::PKCS_ECDSA_P256_SHA256)),
            Algorithm::ES384 => EncodingKey::from_ec_der(&generate(&rcgen::PKCS_ECDSA_P384_SHA384)),
            Algorithm::EdDSA => EncodingKey::from_ed_der(
                Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref(),
            ),
            _ if AlgorithmFamily::Hmac.algorithms().contains(&algorithm) => {
                EncodingKey::from_secret(&[7; 64]).unwrap()
            }
            // The PKCS #1 key follows a header of fixed length in its PKCS #8 wrapping.
            _ => EncodingKey::from_rsa_der(&generate(&rcgen::PKCS_RSA_SHA256)[26..]),
        };
        Self { header: Header { kid: Some(id.into()), ..Header::new(algorithm) }, key }
    }

    pub fn jwks<'a>(keys: impl IntoIterator<Item = &'a Self>) -> String {
        let jwk = |key: &Self| {
            let mut jwk = json!(Jwk::from_encoding_key(&key.key, key.header.alg).unwrap());
            jwk["kid"] = json!(key.header.kid);
            jwk
        };
        json!({ "keys": keys.into_iter().map(jwk).collect::<Vec<_>>() }).to_string()
    }

    /// A token for `ann` from `https://idp.test` to `gate`, changed by `claims`; null removes one.
    pub fn token(&self, claims: Value) -> String {
        let mut all =
            json!({ "iss": "https://idp.test", "aud": "gate", "sub": "ann", "exp": now() + 3600 });
        let members = all.as_object_mut().unwrap();
        members.extend(claims.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&self.header, &all, &self.key).unwrap()
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }
}

impl Authority {
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for this machine, and its key, in PEM.
    pub fn issue(&self) -> (String, String) {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let params =
            CertificateParams::new(["localhost", "127.0.0.1", "client.example"].map(String::from))
                .unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    pub fn server_config(&self, alpn: &str, demands_certificate: bool) -> ServerConfig {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap();
        let verifier = match demands_certificate {
            true => {
                WebPkiClientVerifier::builder_with_provider(self.roots(), provider).build().unwrap()
            }
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let (certificate, key) = self.issue();
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let mut config =
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap();
        config.alpn_protocols = vec![alpn.into()];
        config
    }

    pub fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        Arc::new(roots)
    }
}
