// Iterators, which inline many levels deep.
#[inline(never)]
fn mixed(numbers: &[u64], seed: u64) -> u64 {
    numbers.iter().filter(|n| *n % 8 != 0).fold(seed, |sum, n| sum.wrapping_mul(sum | 1).wrapping_add(*n))
}

fn main() {
    let rounds: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let numbers: Vec<u64> = (0..1000).collect();
    println!("{}", (0..rounds / 20).fold(1, |seed, _| mixed(&numbers, seed)));
}
