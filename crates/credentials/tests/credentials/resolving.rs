use std::fs;

use meshling_carrier::BoxError;
use meshling_credentials::{Credential, SecretsProvider};

use crate::{HEADER, folder_with};

struct Vault;

impl SecretsProvider for Vault {
    async fn secret(&self, name: &str, credential: &Credential) -> Result<String, BoxError> {
        Ok(format!("{name} at {}", credential.setting("vault_path").ok_or("no path")?))
    }
}

#[tokio::test]
async fn each_source_gives_its_secret_or_says_why_not() {
    let (folder, builder) = folder_with(&format!(
        "{HEADER}credentials:
  var: {{source: env, config: {{env: A}}}}
  unset: {{source: env, config: {{env: NOPE}}}}
  file: {{source: file, config: {{path: ~/token}}}}
  vault: {{source: hashicorp-vault, config: {{vault_path: kv}}}}
  cloud: {{source: aws-secrets-manager, config: {{}}}}
  personal: {{source: env, identity: per-user, config: {{env: A}}}}
  diary: {{source: oauth, identity: per-user, config: {{}}}}"
    ));
    fs::write(folder.path().join("token"), "\u{feff} t0\r\n").unwrap();
    let variables = [("A", "{credential.file}"), ("HOME", folder.path().to_str().unwrap())];
    let credentials = builder
        .variables(variables)
        .secrets_provider("hashicorp-vault", Vault)
        .open()
        .await
        .unwrap();
    let fill = async |template| {
        credentials
            .fill(template, None)
            .await
            .map(|filled| filled.text)
            .map_err(|error| error.to_string())
    };

    assert_eq!(
        fill("{credential.file}|${NOPE}|{credential.credentials:vault}").await.unwrap(),
        "t0||vault at kv"
    );
    assert_eq!(
        fill("{credential.var} {credential.env:A}").await.unwrap(),
        "{credential.file} {credential.file}"
    );
    for (template, cause) in [
        ("{credential.unset}", "NOPE is not set"),
        ("{credential.cloud}", "no SecretsProvider is registered for aws-secrets-manager"),
        ("{credential.personal}", "identity: global"),
        ("{credential.diary}", "no caller"),
        ("{credential.absent}", "\"cloud\", \"diary\""),
        ("{credential.vault:x}", "prefixes"),
    ] {
        assert!(fill(template).await.unwrap_err().contains(cause), "{template}");
    }
    assert!(!folder.path().join(".swarmkit").exists());
}

#[tokio::test]
async fn values_come_from_the_env_file_then_the_environment_then_their_default() {
    let (folder, builder) =
        folder_with(&format!("{HEADER}team: '${{db.port}} ${{A}} ${{B:-b}} ${{C}} $${{A}}'"));
    fs::write(folder.path().join("workspace.env.yaml"), "db: {port: 1}").unwrap();
    fs::write(folder.path().join("workspace.env.prod.yaml"), "db: {port: 2}").unwrap();
    let credentials = builder
        .variables([("SWARMKIT_ENV", "prod"), ("A", "a"), ("db.port", "3")])
        .open()
        .await
        .unwrap();
    assert_eq!(credentials.workspace().config().section("team"), "2 a b ${C} ${A}");
}
