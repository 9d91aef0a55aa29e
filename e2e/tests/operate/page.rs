//! The page of `-o html`, in a real browser.

use berth_e2e::programs::{self, Browser};
use berth_e2e::{Output, berth_binary, node, repository};
use serde_json::{Value, json};

use super::{on_card, slice};

/// Runs `berth` with no cluster. A word that ends in `.yaml` is a file of `config/example`.
async fn berth(words: &str) -> Output {
    let example = |word: &str| match word.ends_with(".yaml") {
        true => repository().join("config/example").join(word).display().to_string(),
        false => word.into(),
    };
    let words: Vec<_> = words.split(' ').map(example).collect();
    programs::output(&berth_binary().await, &Vec::from_iter(words.iter().map(String::as_str))).await
}

async fn page_of(command: &str, objects: &[Value]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!(objects).to_string()).unwrap();
    berth(&format!("{command} {} -o html", file.path().display())).await.success().into()
}

fn machine(name: &str, id: &str, model: &str) -> Value {
    let cards =
        json!([{"id": id, "count": 10, "devmem": 16000, "devcore": 100, "type": model, "health": true}]);
    let machine = node(name).resource("nvidia.com/gpu", "10");
    machine.annotation("hami.io/node-nvidia-register", &cards.to_string()).into()
}

#[tokio::test]
async fn the_messy_cluster_can_be_read_and_searched_by_keyboard() {
    let browser = Browser::start().await;
    browser.open(berth("top --from messy.yaml -o html").await.success()).await;
    // Cards, booked, free, stranded, blocked, and pending pods.
    assert_eq!(browser.texts(".totals b").await, ["15", "5.76", "4.72", "0", "5", "27"]);
    assert_eq!(browser.texts(".node").await.len(), 10);
    let cures = browser.texts("#pending .cure").await;
    assert!(cures.iter().any(|it| it.contains("4096")), "{cures:#?}");

    for (search, nodes) in
        [("l40s", &["l40s-1"][..]), ("RESEARCH/ t4", &["t4-2"]), ("nothing", &[]), ("lab-1", &["t4-1"])]
    {
        browser.press(&format!("{}/{search}", Browser::TAB)).await;
        assert_eq!(browser.texts(".node h3").await, nodes, "{search}");
    }
    assert_eq!(browser.texts(".found i, mark").await, ["students", "students/lab-1"]);
    assert!(browser.texts("#pending .entry").await.len() < cures.len());
    let share = "document.querySelector('.found').offsetWidth / document.querySelector('.bar').offsetWidth";
    assert!((browser.evaluate(share).await.as_f64().unwrap() - 3000.0 / 15360.0).abs() < 0.01);

    // Past the two links are the choices All, Free room and Blocked, and then the first node.
    let keys =
        [Browser::ESCAPE, &Browser::TAB.repeat(3), &Browser::RIGHT.repeat(2), Browser::TAB, Browser::ENTER];
    browser.press(&keys.concat()).await;
    assert_eq!(browser.texts(".node h3").await, ["a100-2", "t4-3 cordoned", "t4-4 unreachable"]);
    assert!(browser.texts(".node dd").await.contains(&"research/sweep 20000 MiB".into()));
    assert_eq!(browser.console().await, [Value::Null; 0]);

    // What the other namespaces hold must not look free.
    browser.open(berth("top --from messy.yaml t4-1 -n students -o html").await.success()).await;
    assert_eq!(browser.texts(".bar .held").await, ["other namespaces", "lab-1 students", "other namespaces"]);
}

#[tokio::test]
async fn a_simulation_shows_what_changed_and_what_would_place_the_rest() {
    let browser = Browser::start().await;
    browser.open(berth("simulate running.yaml --drain gpu-2 -o html").await.success()).await;
    assert!(browser.texts(".answer").await[0].starts_with("Draining gpu-2 would evict 2 pods"));
    assert_eq!(
        browser.texts(".lists tbody tr > *").await.join(" "),
        "research/train-0 drain gpu-2 Pending serving/embed-0 drain gpu-2 placed on gpu-3 serving/embed-0 gpu-3"
    );
    assert_eq!(browser.texts(".node h3").await, ["gpu-2 cordoned changed", "gpu-3 changed", "gpu-1"]);
    assert_eq!(browser.texts("#pending h3 bdi").await, ["research/train-0"]);
    assert_eq!((browser.texts(".new").await.len(), browser.texts(".cure").await.len()), (1, 1));

    browser.open(berth("simulate running.yaml --fill workers.yaml -o html").await.success()).await;
    assert_eq!(browser.texts(".answer, .new b").await, ["3 copies fit.", "+", "+", "+"]);
}

#[tokio::test]
async fn teams_are_shown_with_what_they_borrow() {
    let browser = Browser::start().await;
    browser.open(berth("top --from teams.yaml --config ../teams.yaml -o html").await.success()).await;
    let cells = browser.texts("#teams tbody tr > *").await.join(" ");
    assert_eq!(cells, "product 2 - 0 0 1 research 2 4 4 2 0 <none> - - 0 0 0");
    assert_eq!(browser.texts("#teams .meter .borrowed").await.len(), 1);
}

#[tokio::test]
async fn it_follows_the_colour_scheme_and_fits_a_narrow_window() {
    let browser = Browser::start().await;
    browser.open(berth("top --from messy.yaml -o html").await.success()).await;
    for (width, scheme, is_dark) in [(1400, "light", false), (320, "dark", true)] {
        browser.emulate(width, scheme).await;
        let red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])";
        assert_eq!(browser.evaluate(&format!("{red} < 128")).await, is_dark);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true);
    }
}

#[tokio::test]
async fn names_stay_text_and_nothing_can_be_loaded() {
    let name = r#"</script><!--<script>"'><img id=planted src=x onerror=alert(1)>&amp;${`x`}\u003c"#;
    let named = |pod: berth_e2e::PodBuilder, metadata| pod.with(json!({"metadata": metadata})).into();
    let holder = json!({"name": name, "namespace": name, "annotations": on_card("a", 9000)});
    let picky = json!({"name": name, "annotations": {"nvidia.com/use-gputype": format!("{name}?\x1b[2J")}});
    let objects = [
        machine(name, "a", name),
        machine("other", name, "T4"),
        named(slice("holder", 9000).on(name), holder),
        named(slice("picky", 9000), picky),
    ];
    let browser = Browser::start().await;
    for command in ["top --from", "simulate"] {
        let page = page_of(command, &objects).await;
        assert!(!page.contains('\x1b'));
        browser.open(&page).await;
        assert_eq!(
            browser.evaluate("[document.scripts.length, document.images.length]").await,
            json!([2, 0])
        );
        for selector in [".find", ".node h3", ".node > p", ".bar .held", "#pending h3"] {
            let texts = browser.texts(selector).await;
            assert!(texts.iter().any(|it| it.contains(name)), "{command}: {selector}: {texts:?}");
        }
        assert_eq!(browser.console().await, [Value::Null; 0]);
    }
    let fetch = "fetch('data:,').then(() => 'loaded', () => 'refused')";
    assert_eq!(browser.evaluate(fetch).await, "refused");
}

#[tokio::test]
async fn a_large_cluster_is_drawn_in_batches_and_searched_whole() {
    let nodes: Vec<_> =
        (100..200).map(|at| machine(&format!("n{at}"), &format!("card-{at}"), "T4")).collect();
    let browser = Browser::start().await;
    browser.open(&page_of("top --from", &nodes).await).await;
    assert_eq!(browser.texts("#count").await, ["100, showing 60"]);
    browser.evaluate("document.getElementById('more').focus()").await;
    browser.press(Browser::ENTER).await;
    assert_eq!(browser.texts("#count, #more, .node:focus h3").await, ["100", "n160"]);
    browser.press("/card-199").await;
    assert_eq!(browser.texts("#count, .node h3").await, ["1 of 100", "n199"]);
}
