//! Files as people save them give the result of a clean one, or a message that names the fault.

use crate::support::{Scratch, all, assert_close, at};

const HEADER: &str = "episode,step,state,action,next_state,reward,terminated";
const ROWS: [&str; 6] = [
    "1,0,1,go,2,0.5,0",
    "1,1,2,go,1,1.5,0",
    "1,2,1,stop,9,0.25,1",
    "2,0,1,go,2,0.5,0",
    "2,1,2,go,2,-1.5,0",
    "3,0,1,stop,9,0.75,1",
];
const POLICY: &str = "state,action,probability\n1,go,0.25\n1,stop,0.75\n2,go,1\n";

fn clean() -> String {
    format!("{HEADER}\n{}\n", ROWS.join("\n"))
}

fn scratch(name: &str, log: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("policy.csv", POLICY);
    scratch.write(name, log);
    scratch
}

fn gradient(name: &str, log: impl AsRef<[u8]>, options: &str) -> Vec<f64> {
    all(
        &scratch(name, log).run(&format!("estimate --data {name} --policy policy.csv --discount 0.9 {options}")),
        "/gradient/estimate",
    )
}

/// The ways in which spreadsheets and pandas save any table.
fn resaved(text: &str) -> Vec<Vec<u8>> {
    let (header, body) = text.split_once('\n').unwrap();
    let indexed: String = body.lines().enumerate().map(|(i, line)| format!("{i},{line}\n")).collect();
    let texts = [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace(',', ";").replace('.', ","),
        text.replace(',', "\t"),
        text.replace(',', " , "),
        format!("Exported on Monday\n\n{}\n\n{}", header.to_uppercase(), body.replace('\n', "\n,,\n")),
        format!(",{header}\n{indexed}"),
    ];
    let wide = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([wide]).collect()
}

#[test]
fn logs_models_and_policies_read_alike_however_they_were_saved() {
    let (expected, scratch) = (gradient("log.csv", clean(), ""), scratch("log.csv", clean()));
    resaved(&clean()).iter().for_each(|log| assert_eq!(gradient("log.csv", log, ""), expected));
    for policy in resaved(POLICY) {
        scratch.write("policy.csv", policy);
        assert_eq!(
            all(&scratch.run("estimate --data log.csv --policy policy.csv --discount 0.9"), "/gradient/estimate"),
            expected
        );
    }
    let optimum = scratch.run("solve --env examples/machine.csv --limit cost=0.1");
    for model in resaved(&scratch.text("examples/machine.csv")) {
        scratch.write("model.csv", model);
        assert_eq!(scratch.run("solve --env model.csv --limit cost=0.1"), optimum);
    }
}

#[test]
fn order_spelling_and_names_do_not_matter() {
    let (expected, body) = (gradient("log.csv", clean(), ""), ROWS.join("\n"));
    let rewritten = |row: &str| {
        let cell: Vec<&str> = row.split(',').collect();
        let flag = if cell[6] == "1" { "TRUE" } else { "False" };
        format!("bus {},{},{}.0,{},{},{},{flag},a note\n", cell[0], cell[1], cell[2], cell[3], cell[4], cell[5])
    };
    for (log, options) in [
        (format!("{HEADER},notes\n{}", [4, 2, 5, 0, 3, 1].map(|i| rewritten(ROWS[i])).concat()), ""),
        (format!("eps_id,t,obs,actions,new_obs,rewards,terminateds\n{body}"), ""),
        (clean().replace("reward", "profit").replace("episode", "bus"), "--column reward=profit --column episode=bus"),
    ] {
        assert_close(&gradient("log.csv", log, options), &expected, 1e-12);
    }
    let object = |row: &str| {
        let field = |(name, cell): (&str, &str)| (name.to_owned(), cell.parse().unwrap_or_else(|_| serde_json::json!(cell)));
        format!("{}\n", HEADER.split(',').zip(row.split(',')).map(field).collect::<serde_json::Value>())
    };
    assert_eq!(gradient("log.jsonl", ROWS.map(object).concat(), ""), expected);
}

#[test]
fn collected_logs_are_the_same_in_every_format() {
    let scratch = Scratch::new();
    scratch.run("solve --env examples/machine.csv --utility entropy --out policy.csv");
    let results = ["csv", "tsv", "parquet"].map(|kind| {
        scratch.run(&format!("collect --env examples/machine.csv --episodes 50 --out log.{kind}"));
        scratch.run(&format!("estimate --data log.{kind} --policy policy.csv"))
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn an_episode_never_borrows_the_next_ones_first_row() {
    let scratch = scratch("log.csv", "episode,state,action,reward\n1,1,go,1\n1,2,go,1\n1,2,go,1\n2,1,stop,50\n2,2,go,1\n");
    let command = "estimate --data log.csv --policy policy.csv --discount 0.5";
    scratch.fails(command, 2, &["--episodes-end"]);
    let found = scratch.run(&format!("{command} --episodes-end truncated"));
    assert_eq!(found["steps"], 3);
    assert_close(&[at(&found, "/utility/estimate")], &[0.25 * 2.0 + 0.75 * 51.0], 1e-9);
    assert_eq!(scratch.run(&format!("{command} --episodes-end terminated"))["steps"], 5);
}

#[test]
fn faults_are_named_by_row_and_column() {
    for (log, words) in [
        (clean().replace("-1.5", "NaN"), ["row 6", "`reward`"]),
        (clean().replace("-1.5", "").replace('\n', "\r\n"), ["row 6", "`reward`"]),
        (clean().replace("action", "choice"), ["`action`", "--column"]),
        (clean().replace("1,1,2,go", "1,0,2,go"), ["row 3", "`step`"]),
        (clean().replace("2,1,2,go", "2,1,1,go"), ["row 5", "next state"]),
        (HEADER.to_owned(), ["log.csv", "no complete step"]),
    ] {
        scratch("log.csv", log).fails("estimate --data log.csv --policy policy.csv", 2, &words);
    }
    scratch("log.parquet", clean()).fails("estimate --data log.parquet --policy policy.csv", 2, &["not a Parquet file"]);
}
