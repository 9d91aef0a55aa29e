use std::collections::BTreeMap;

use serde_json::json;

use super::*;

fn device() -> Device {
    let attributes = json!({
        "gpu.example.com/type": {"string": "gpu"},
        "gpu.example.com/productName": {"string": "Acme H100 80GB HBM3"},
        "gpu.example.com/index": {"int": 3},
        "gpu.example.com/healthy": {"bool": true},
        "gpu.example.com/driverVersion": {"version": "580.9.4+b7"},
        "gpu.example.com/links": {"ints": [1, 2]},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:40"},
    });
    Device {
        driver: "gpu.example.com".into(),
        attributes: serde_json::from_value(attributes).unwrap(),
        capacity: BTreeMap::from([("gpu.example.com/memory".into(), "80Gi".parse().unwrap())]),
        allow_multiple_allocations: false,
    }
}

/// `$a` and `$c` stand for the attributes and the capacity in the driver's domain.
fn verdict(source: &str) -> Result<bool, String> {
    let source = source.replace("$a", "device.attributes['gpu.example.com']");
    Selector::compile(&source.replace("$c", "device.capacity['gpu.example.com']"))?.matches(&device())
}

fn assert_all_hold(sources: &[&str]) {
    for source in sources {
        assert_eq!(verdict(source), Ok(true), "{source}");
        assert_eq!(verdict(&format!("!({source})")), Ok(false), "{source}");
    }
}

#[test]
fn a_selector_reads_the_device() {
    assert_all_hold(&[
        "device.driver == 'gpu.example.com' && $a.type == 'gpu' && !device.allowMultipleAllocations",
        "$a.index in [1, 3] && $a.index % 2 == 1 && $a.index > 2.5 && $a['healthy']",
        "device.attributes['resource.kubernetes.io'].pcieRoot.startsWith('pci0000')",
        "has($a.type) && !has($a.profile) && 'type' in $a",
        "device.attributes['other.com'] == {} && !('other.com' in device.attributes)",
        "!has(device.capacity['other.com'].memory) && size(device.attributes) == 2",
        "device.attributes.exists(domain, has(device.attributes[domain].pcieRoot))",
        "device.attributes.all(domain, names, size(names) > 0)",
        "$a.?profile.orValue('none') == 'none' && $a[?'type'].hasValue()",
        "$a.?type.orValue($a.profile) == 'gpu' && $a.?profile.orValue($a.type) == 'gpu'",
        "$a.?profile.or($a.?type).optMap(name, name + 's').value() == 'gpus'",
        "cel.bind(gpu, $a, gpu.type == 'gpu' && gpu.index == 3)",
        "cel.bind(device, {'driver': 1}, device.driver == 1)",
        "($a.profile == '1g' || true) && !($a.profile == '1g' && false)",
        "type($a.index) == int && $a.driverVersion != '580.9.4'",
    ]);
}

#[test]
fn quantities_and_versions_compare_by_value() {
    assert_all_hold(&[
        "$c.memory == quantity('81920Mi') && $c.memory.compareTo(quantity('80G')) == 1",
        "$c.memory.isGreaterThan(quantity('79Gi')) && !$c.memory.isLessThan(quantity('80Gi'))",
        "$c.memory.sub(quantity('81Gi')) == quantity('-1Gi') && sign(quantity('-1n')) == -1",
        "quantity('1500m').add(1).sub(2).asApproximateFloat() == 0.5",
        "$c.memory.asInteger() == 80 * 1024 * 1024 * 1024 && !quantity('1500m').isInteger()",
        "isQuantity('1e3') && !['1GB', '--1', ' 1', ''].exists(text, isQuantity(text))",
        "$a.driverVersion == semver('580.9.4') && $a.driverVersion.isLessThan(semver('580.10.0'))",
        "semver('1.0.0-rc.2').compareTo(semver('1.0.0-rc.10')) < 0",
        "semver('1.0.0').isGreaterThan(semver('1.0.0-rc.1'))",
        "[$a.driverVersion.major(), $a.driverVersion.minor(), $a.driverVersion.patch()] == [580, 9, 4]",
        "semver('v01.00', true) == semver('1.0.0') && semver('1.2.00-a', true) == semver('1.2.0-a')",
        "!isSemver('1.2') && !isSemver('1.2', false) && isSemver('1.2', true) && !isSemver('1.2-a', true)",
    ]);
}

#[test]
fn the_libraries_of_kubernetes_are_there() {
    assert_all_hold(&[
        "$a.productName.lowerAscii().matches('^.*h100.*$') && matches($a.productName, '(?i)ACME')",
        r"$a.productName.find('\\d+GB') == '80GB' && $a.productName.find('x') == ''",
        "$a.productName.findAll('[0-9]+') == ['100', '80', '3'] && 'aaa'.findAll('a', 2).size() == 2",
        r"'a'.matches('^\\w{1,64}$') && !'٣'.matches('\\d')",
        "$a.productName.split(' ')[1] == 'H100' && ['a', 'b'].join('-').replace('-', '+', 1) == 'a+b'",
        "'%s-%d'.format([$a.type, $a.index]) == 'gpu-3' && 'abcb'.lastIndexOf('b') == 3",
        "[1, 2, 3].sum() == 6 && [0.5].sum() == 0.5 && [].sum() == 0",
        "[2, 1, 3].min() == 1 && ['a', 'c', 'b'].max() == 'c' && [1, 1, 2].isSorted() && ![2, 1].isSorted()",
        "[5, 6, 5].indexOf(5) == 0 && [5, 6, 5].lastIndexOf(5) == 2 && [5].indexOf(6) == -1",
        "[1, 2].first().value() == 1 && [1, 2].last().value() == 2 && ![].first().hasValue()",
        "[$a.?type, $a.?profile].unwrapOpt() == ['gpu'] && $a.type.includes('gpu') && [1].includes(1)",
        "sets.contains([1, 2, 3], [$a.index]) && !sets.intersects([1], [2])",
        "[2, 1, 2].distinct().sort() == [1, 2] && lists.range(3).sortBy(n, -n) == [2, 1, 0]",
        "lists.range(1000).filter(n, n % 2 == 0).map(n, n * 2).size() == 500",
        "{'a': 1}.transformMap(key, n, n + 1) == {'a': 2} && [1, 2].exists_one(n, n == 2)",
        "cidr('10.0.0.0/8').containsIP(ip('10.1.2.3'))",
    ]);
}

#[test]
fn an_error_names_its_cause() {
    for (source, cause) in [
        ("$a.prodcutName == 'H100'", "no such key: prodcutName"),
        ("device.attributes['other.com'].type == 'gpu'", "no such key: type"),
        ("$a.index", "the result has the type int, not bool"),
        ("$a.driverVersion == '580.9.4'", "for '==' applied to '(kubernetes.Semver, string)'"),
        ("$a.driverVersion < semver('1.0.0')", "no matching overload"),
        ("$a.index.matches('3')", "for 'matches' applied to 'int.(string)'"),
        ("$a.index + 'a' == 1", "applied to '(int, string)'"),
        ("$c.memory == quantity('80GB')", r#"quantity: "80GB" is not a number"#),
        ("semver('1.2') == $a.driverVersion", r#"semver: "1.2" is not a semantic version"#),
        ("'a'.matches('(')", r#"regex "(": "#),
        ("1 / ($a.index - 3) == 0", "division by zero"),
        ("true || isURL('a')", "Berth does not have the function isURL"),
        ("format.dns1123Label().validate('a').hasValue()", "Berth does not have the function"),
        ("devce.driver == 'a'", "undeclared reference to 'devce'"),
        ("has($a.links)", "the attribute links has a type that Berth does not support"),
        ("device.driver = 'a'", "line 1, column 15: "),
        ("", "line 1, column 1: "),
        (&" ".repeat(10_241), "the expression has 10241 bytes, and the limit is 10240"),
    ] {
        let error = verdict(source).expect_err(source);
        assert!(error.contains(cause), "{source}: {error}");
    }
}

/// `seed`, put through `step` in `times` nested bindings.
fn grown(seed: &str, step: &str, times: usize) -> String {
    format!(
        "cel.bind(x, {seed}, {}size(x) > 0{})",
        format!("cel.bind(x, {step}, ").repeat(times),
        ")".repeat(times)
    )
}

#[test]
fn an_evaluation_that_would_take_too_much_time_or_memory_is_stopped() {
    let text = format!("'{}'", "a".repeat(4000));
    for source in [
        grown("'ab'", "x + x", 60),
        grown("[1]", "[x, x]", 60),
        grown("{}", "{1: x, 2: x}", 60),
        grown("'aa'", "x.replace('a', x)", 8),
        grown(&text, "x.split('').join(x)", 2),
        format!("[[1]]{}.size() > 0", ".map(x, x + x)".repeat(60)),
        "lists.range(999).all(a, lists.range(999).all(b, lists.range(999).all(c, true))) || true".into(),
        "lists.range(20000).distinct().size() > 0".into(),
        "sets.contains(lists.range(20000), lists.range(20000))".into(),
        format!("lists.range(1000).exists(n, {}false)", "1 / 0 > 0 || ".repeat(100)),
        format!("{text}.matches('((a?){{999}}){{999}}')"),
        format!("{text}.findAll('a.*b|a').size() > 0"),
    ] {
        let error = verdict(&source).expect_err(&source);
        assert_eq!(error, "it costs more than 100000 steps on one device; simplify it", "{source}");
    }
}

#[test]
fn a_usual_selector_costs_little() {
    let source = "device.attributes['gpu.example.com'].productName.lowerAscii().matches('^.*h100.*$') \
                  && device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0";
    let selector = Selector::compile(source).unwrap();
    let compiling = selector.cost();
    assert_eq!(selector.matches(&device()), Ok(true));
    assert!((50..200).contains(&(selector.cost() - compiling)), "{}", selector.cost() - compiling);
}

#[test]
fn no_nesting_overflows_the_stack() {
    for (open, close) in [
        ("(", ")"),
        ("[", "][0]"),
        ("dyn(", ")"),
        ("{1: ", "}[1]"),
        ("!(!", ")"),
        ("false ? false : ", ""),
        ("", " == true"),
        ("[1].all(x, ", ")"),
        ("optional.none().orValue(", ")"),
    ] {
        let nested = |times| verdict(&format!("{}true{}", open.repeat(times), close.repeat(times)));
        // The second is as deep as the caller's own stack is used for.
        for times in [1, DEPTH_OF_ANY_STACK - 1, 30] {
            assert_eq!(nested(times), Ok(true), "{open}{close} {times} times");
        }
        let most = (MAX_BYTES - 4) / (open.len() + close.len());
        assert_eq!(
            nested(most.min(600)),
            Err("the expression is nested more than 250 levels deep".into()),
            "{open}"
        );
    }
}

#[test]
fn no_sequence_of_tokens_panics() {
    let tokens = "( ) [ ] { } , . .? ? : ! - + * / % == < && || in 0 9223372036854775807 1u 1e308 'é' b'a' r'' \
                  null true x $a $c.memory device has( .all(x, .map(x, cel.bind(x, .orValue( .matches( .sum() \
                  .replace( .substring( .format( .sort() quantity( semver( int( string( `a` \\ ' #";
    let tokens = Vec::from_iter(tokens.split_whitespace());
    let mut random = fastrand::Rng::with_seed(1);
    let compiled = (0..400).filter(|_| {
        let source = String::from_iter((0..random.usize(1..6)).map(|_| tokens[random.usize(..tokens.len())]));
        !verdict(&source).is_err_and(|error| error.starts_with("line "))
    });
    assert!(compiled.count() > 10);
}
