use kadm_config::documents::KeyAlgorithm;
use rcgen::{KeyPair, PublicKeyData, RsaKeySize};

use crate::{Certificate, Error, Result, to_pem};

pub struct PrivateKey {
    pub(crate) pair: KeyPair,
    pem: String,
}

impl PrivateKey {
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self> {
        let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        let pair = match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
            KeyAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
            KeyAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
            KeyAlgorithm::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            KeyAlgorithm::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        }?;
        Ok(Self { pem: pair.serialize_pem(), pair })
    }

    /// Reads the first key of PEM text: PKCS#1, SEC1 or PKCS#8. Other blocks, such as EC parameters, are passed over.
    pub fn parse(text: &str) -> Result<Self> {
        let blocks = pem::parse_many(text).map_err(|_| Error::BadKey)?;
        let block =
            blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).ok_or(Error::NoPem("private key"))?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("Proc-Type").is_some() {
            return Err(Error::Encrypted);
        }
        let pair = KeyPair::try_from(block.contents()).map_err(|_| Error::BadKey)?;
        Ok(Self { pair, pem: to_pem(block.tag(), block.contents()) })
    }

    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub fn public_pem(&self) -> String {
        self.pair.public_key_pem()
    }

    /// Whether PEM text holds this key's public half: by itself, in a certificate or in the private key, all of which
    /// the API server reads. It may hold others too, while keys are being rotated.
    pub fn is_listed_in(&self, text: &str) -> bool {
        let ours = [self.pair.subject_public_key_info(), self.pair.der_bytes().to_vec()];
        let is_ours = |der: &[u8]| {
            ours.iter().any(|own| own == der)
                || Certificate::from_der(der).is_ok_and(|it| it.check_key(self).is_ok())
                || KeyPair::try_from(der).is_ok_and(|it| it.der_bytes() == self.pair.der_bytes())
        };
        pem::parse_many(text).unwrap_or_default().iter().any(|block| is_ours(block.contents()))
    }
}
