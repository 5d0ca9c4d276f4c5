use anyhow::{Result, bail};
use meshling::json;
use meshling_dev::DevSwarmd;
use serde_json::Value;

use crate::{output::Output, shutdown};

pub(super) const OPERATOR_LINES: &str =
    "grant NAME, revoke NAME, card URL, add-agent NAME URL, add-mcp NAME URL, expire-tokens, calls";

pub(super) async fn run(output: Output) -> Result<()> {
    let stop = shutdown::requested()?;
    let dev = DevSwarmd::start().await?;
    let settings = [
        ("base_url", dev.base_url().into()),
        ("token_url", dev.token_url()),
        ("agent_id", dev.agent_id()),
        ("client_secret", dev.client_secret()),
        ("webhook_secret", dev.webhook_secret().into()),
        ("llm_gateway_id", dev.gateway_id()),
    ];
    let exports: String = settings
        .iter()
        .map(|(name, value)| format!("export SWARMD_{}={value}\n", name.to_uppercase()))
        .collect();
    let text = format!(
        "# The stand-in is running, with the agent echo and the MCP server calc granted.\n\
         {exports}# Type here: {OPERATOR_LINES}. Ctrl-C stops it."
    );
    output.result(&settings.into_iter().collect::<serde_json::Value>(), text)?;
    super::obey(output, stop, async |words| carry_out(&dev, words).await).await
}

async fn carry_out(dev: &DevSwarmd, words: &[&str]) -> Result<Value> {
    match *words {
        ["grant", name] => dev.grant(name).await?,
        ["revoke", name] => dev.revoke(name).await?,
        ["card", url] => dev.attach_card(url)?,
        ["add-agent", name, url] => dev.add_agent(name, url)?,
        ["add-mcp", name, url] => dev.add_mcp_server(name, url)?,
        ["expire-tokens"] => dev.revoke_tokens(),
        ["calls"] => return Ok(json!(dev.calls())),
        _ => bail!("the commands are: {OPERATOR_LINES}"),
    }
    Ok(words.join(" ").into())
}
