//! An agent, a sub-agent and a tool on a stand-in for Swarmd, while an operator changes things.

use std::{collections::BTreeSet, error::Error, sync::Arc};

use meshling::{
    Swarmd, Toolbox,
    a2a::{Agent, AgentCard, Answer, Job},
    json,
};
use meshling_dev::DevSwarmd;
use tokio::sync::Barrier;

/// Hands each message to the sub-agent, once that has been granted.
fn front_desk(toolbox: Toolbox) -> Agent {
    Agent::new(AgentCard::new("Front desk", "Finds someone to help."), async move |job: Job| {
        let catalog = toolbox.catalog().await;
        if catalog.get("doubler").is_err() {
            return Ok(Answer::rejected("I have nobody to ask."));
        }
        Ok(catalog.call("doubler", json!({"prompt": job.text()})).await?.text().into())
    })
}

/// Lets the operator in before it calls its tool, so that there is a call in flight.
fn doubler(swarmd: Swarmd, operator: Arc<Barrier>) -> Agent {
    Agent::new(AgentCard::new("Doubler", "Doubles a number."), async move |job: Job| {
        let number: i64 = job.text().parse()?;
        operator.wait().await;
        operator.wait().await;
        Ok(swarmd.mcp("calc").await?.call("add", json!({"a": number, "b": number})).await?.text())
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (platform, operator) = (DevSwarmd::start().await?, Arc::new(Barrier::new(2)));
    let swarmd = platform.join()?;
    let toolbox = Toolbox::builder().source(swarmd.clone()).build();
    let server = swarmd.serve(front_desk(toolbox)).at("127.0.0.1:0").await?;
    platform.add_agent("doubler", doubler(swarmd.clone(), operator.clone()))?;
    platform.add_agent("front-desk", server.url())?;
    platform.attach_card(&server.url())?;
    platform.grant("front-desk").await?;

    let desk = swarmd.agent("front-desk");
    let refusal = desk.send("21").await?.text();
    println!("before the grant: {refusal}");
    assert_eq!(refusal, "I have nobody to ask.");

    // The webhook refreshes the running agent's catalogue.
    platform.grant("doubler").await?;
    let earlier_calls = platform.calls().len();
    let rotate = async {
        operator.wait().await;
        platform.rotate_secret();
        platform.revoke_tokens();
        let configured = swarmd.configure(platform.credentials());
        operator.wait().await;
        configured
    };
    let mut headers = http::HeaderMap::new();
    headers.insert("x-correlation-id", "order-7".parse()?);
    let (reply, rotated) =
        tokio::join!(meshling::Turn::inbound(&headers).scope(desk.send("21")), rotate);
    let (answer, ()) = (reply?.text(), rotated?);
    println!("after the grant, across a rotation: {answer}");
    assert_eq!(answer, "42");

    let mut hops = BTreeSet::new();
    for call in &platform.calls()[earlier_calls..] {
        let Some((name, method)) = &call.relayed else { continue };
        println!("{name} got {method} under {:?}", call.correlation_id);
        hops.insert((name.clone(), call.correlation_id.clone()));
    }
    let expected =
        ["calc", "doubler", "front-desk"].map(|name| (name.into(), Some("order-7".into())));
    assert_eq!(hops, expected.into());
    Ok(())
}

#[test]
fn the_tour_goes_as_told() -> Result<(), Box<dyn Error>> {
    main()
}
