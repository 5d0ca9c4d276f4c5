//! Fernet: AES-128-CBC, then HMAC-SHA256 over a version byte, the time, the IV and the ciphertext.

use aes::{
    Aes128,
    cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7},
};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const VERSION: u8 = 0x80;

#[derive(Clone)]
pub(super) struct Fernet {
    signing: Hmac<Sha256>,
    encryption: [u8; 16],
}

impl Fernet {
    pub(super) fn new_key() -> String {
        URL_SAFE.encode(rand::random::<[u8; 32]>())
    }

    /// `key` is 32 bytes in URL-safe base64. Nothing is derived from any other text.
    pub(super) fn new(key: &str) -> Option<Self> {
        let key = URL_SAFE.decode(key).ok().filter(|key| key.len() == 32)?;
        Some(Self {
            signing: Hmac::new_from_slice(&key[..16]).ok()?,
            encryption: key[16..].try_into().ok()?,
        })
    }

    pub(super) fn encrypt(&self, text: &str, unix_seconds: u64, iv: [u8; 16]) -> String {
        let ciphertext = cbc::Encryptor::<Aes128>::new(&self.encryption.into(), &iv.into())
            .encrypt_padded_vec::<Pkcs7>(text.as_bytes());
        let signed = [&[VERSION][..], &unix_seconds.to_be_bytes(), &iv, &ciphertext].concat();
        let tag = self.signing.clone().chain_update(&signed).finalize().into_bytes();
        URL_SAFE.encode([&signed[..], &tag].concat())
    }

    pub(super) fn decrypt(&self, token: &str) -> Option<String> {
        let token = URL_SAFE.decode(token).ok()?;
        let (signed, tag) = token.split_last_chunk::<32>()?;
        self.signing.clone().chain_update(signed).verify_slice(tag).ok()?;
        let (iv, ciphertext) =
            signed.strip_prefix(&[VERSION])?.get(8..)?.split_first_chunk::<16>()?;
        let text = cbc::Decryptor::<Aes128>::new(&self.encryption.into(), iv.into())
            .decrypt_padded_vec::<Pkcs7>(ciphertext);
        String::from_utf8(text.ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::Fernet;

    #[test]
    fn it_writes_what_pythons_cryptography_does_and_refuses_any_change() {
        let fernet = Fernet::new("AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=").expect("a key");
        let token = "gAAAAABlU_EAAAAAAAAAAAAAAAAAAAAAAEnGQgv1_IGQNGp012vdWxvHVIXbIC23PiWafsvKYx7yxT0W6_mrW-yERN-NHcu41w==";
        assert_eq!(fernet.encrypt("sample-token", 1_700_000_000, [0; 16]), token);
        assert_eq!(fernet.decrypt(token).as_deref(), Some("sample-token"));
        for index in 0..token.len() {
            assert_eq!(fernet.decrypt(&token[..index]), None);
            assert_eq!(
                fernet.decrypt(&format!("{}9{}", &token[..index], &token[index + 1..])),
                None
            );
        }
    }
}
