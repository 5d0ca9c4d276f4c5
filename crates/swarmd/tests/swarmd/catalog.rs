use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering},
};

use meshling_swarmd::McpServer;
use meshling_toolbox::{Catalog, Entry, Error, Toolbox};
use serde_json::{Value, json};

use crate::{fake::*, vectors};

fn names(catalog: &Catalog) -> Vec<&str> {
    catalog.entries().map(Entry::name).collect()
}

fn server_row(number: u8, name: &str) -> Value {
    json!({"mcpServerId": id(number), "name": name})
}

#[test]
fn namespaces_are_the_python_sdks() {
    for case in vectors::entries("swarmd.json", "namespace") {
        let server: McpServer =
            serde_json::from_value(json!({"mcpServerId": case["server_id"], "name": case["name"]}))
                .unwrap();
        assert_eq!(server.namespace(), case["expected"]);
    }
}

#[tokio::test(start_paused = true)]
async fn names_are_valid_distinct_in_any_order_and_reach_their_own_tool() {
    let long = "t".repeat(70);
    for is_reversed in [false, true] {
        let tools = json!({"tools": [tool("a.b"), tool("a_b"), tool(&long)]});
        let mut agents = [
            agent_row(1, "a.b"),
            agent_row(2, "a b"),
            agent_row(3, ""),
            agent_row(4, &"é".repeat(65)),
        ];
        agents.rotate_left(usize::from(is_reversed));
        let (swarmd, _) = Fake::start(move |seen| match seen.name() {
            "subscriptions" => ok(json!(agents)),
            "mcp-subscriptions" => ok(json!([server_row(0xab, "Tickets - example.org")])),
            "tools/list" => seen.result(tools.clone()),
            _ => None,
        });
        let catalog = Toolbox::builder().source(swarmd).build().catalog().await;
        // The hashes are from `printf abababab-abab-abab-abab-abababababab/a.b | sha256sum`, and so on.
        let hashed = [
            "mcp_Tickets_-_ex_abababab_a_b_241aa76f".into(),
            format!("mcp_Tickets_-_ex_abababab_{}_9d631fb6", &long[..29]),
        ];
        let (underscores, plain) =
            ("_".repeat(55) + "_04040404", "mcp_Tickets_-_example_org_abababab_a_b");
        assert_eq!(
            names(&catalog),
            [&underscores, "a_b", "a_b_02020202", &hashed[0], &hashed[1], plain, "remote_agent"]
        );
        for (name, own) in [(&*hashed[0], "a.b"), (&hashed[1], &long), (plain, "a_b")] {
            assert_eq!(catalog.call(name, ()).await.unwrap().text(), own);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_keeps_its_tools_and_only_a_lost_grant_loses_them() {
    let faults = Arc::new([const { AtomicU16::new(0) }; 2]);
    let script = faults.clone();
    let (swarmd, _) = Fake::start(move |seen| {
        let [registry, server] = [0, 1].map(|index| script[index].load(Ordering::Relaxed));
        match seen.name() {
            _ if registry > 0 && seen.url.contains("registry") => status(registry),
            _ if server > 0 && seen.url.contains(&id(1).to_string()) => status(server),
            "subscriptions" => ok(json!([agent_row(3, "helper")])),
            "mcp-subscriptions" => ok(json!([server_row(1, "a"), server_row(2, "b")])),
            _ => None,
        }
    });
    let all = ["helper", "mcp_a_01010101_search", "mcp_b_02020202_search"];
    let toolbox = Toolbox::builder().source(swarmd.clone()).build();
    let first = toolbox.catalog().await;
    for (registry, server, kept, failures) in
        [(403, 0, &all[..], 1), (0, 500, &all, 1), (0, 403, &[all[0], all[2]], 1)]
    {
        faults[0].store(registry, Ordering::Relaxed);
        faults[1].store(server, Ordering::Relaxed);
        assert_eq!(swarmd.refresh().await.is_ok(), registry == 0);
        let catalog = toolbox.catalog().await;
        assert_eq!((&names(&catalog)[..], catalog.failures().len()), (kept, failures));
    }
    assert_eq!(names(&first), all);
}

#[tokio::test(start_paused = true)]
async fn an_agents_result_has_its_text_and_its_data_and_only_completion_is_success() {
    let (swarmd, _) = Fake::start(|seen| {
        let text = |text| json!({"kind": "text", "text": text});
        let (state, parts) = match seen.json["params"]["message"]["parts"][0]["text"].as_str() {
            Some("text") => ("completed", json!([text("a"), text("b")])),
            Some("data") => ("completed", json!([{"kind": "data", "data": {"n": 1}}])),
            Some(_) => ("failed", json!([])),
            None => {
                return ok(json!([agent_row(1, "helper")]))
                    .filter(|_| seen.name() == "subscriptions");
            }
        };
        let mut task = task(state);
        task["artifacts"] = json!([{"artifactId": "x", "parts": parts}]);
        seen.result(task)
    });
    let catalog = Toolbox::builder().source(swarmd).build().catalog().await;
    let ask = async |prompt| catalog.call("helper", json!({"prompt": prompt})).await.unwrap();
    assert_eq!(ask("text").await.text(), "a\nb");
    assert_eq!(
        ask("data").await.parse::<Value>().unwrap()["task"]["artifacts"][0]["parts"][0]["data"],
        json!({"n": 1})
    );
    let failed = ask("fail").await;
    assert!(failed.is_error() && failed.text().contains("failed"));
    assert!(!catalog.call("helper", ()).await.unwrap_err().may_have_run());
    assert!(matches!(catalog.call("absent", ()).await, Err(Error::Unknown { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_name_never_passes_to_another_agent_and_one_failing_list_keeps_nothing_of_the_other() {
    let granted = Arc::new(AtomicU16::new(2));
    let script = granted.clone();
    let (swarmd, _) = Fake::start(move |seen| match seen.name() {
        "subscriptions" => ok(json!([
            agent_row(script.load(Ordering::Relaxed) as u8, "helper"),
            agent_row(9, "mesh_calc__add")
        ])),
        "mcp-subscriptions" => status(400),
        _ => None,
    });
    let (toolbox, impostor) =
        (Toolbox::builder().source(swarmd).build(), "agent_mesh_calc__add_09090909");
    assert_eq!(names(&toolbox.catalog().await), [impostor, "helper"]);
    granted.store(1, Ordering::Relaxed);
    assert_eq!(names(&toolbox.refresh().await), [impostor, "helper_01010101"]);
}
