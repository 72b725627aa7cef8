//! Cross-validates a lasso path in plain Rust: `cargo run --release -p riata-core --example lasso_path`.

use riata_core::{
    Dataset, DenseMatrix, FeatureMatrix, FitRequest, Limits, PenaltyFactors, PenaltySpec, Problem, Result,
    Splits, StridedArray, Validate, Workload,
};

const ROW_COUNT: usize = 1000;
const FEATURE_COUNT: usize = 20;
const FOLD_COUNT: usize = 5;
const ALPHA_COUNT: usize = 12;

fn main() -> Result<()> {
    // Synthetic data from sines of different frequencies: y = 5 + 3 x0 - 2 x4 + x9 + noise.
    let get_value = |i: usize, j: usize| ((i * i * (j + 1)) as f64).sin();
    let x: Vec<f64> = (0..ROW_COUNT * FEATURE_COUNT)
        .map(|k| get_value(k / FEATURE_COUNT, k % FEATURE_COUNT))
        .collect();
    let y: Vec<f64> = (0..ROW_COUNT)
        .map(|i| {
            5.0 + 3.0 * get_value(i, 0) - 2.0 * get_value(i, 4)
                + get_value(i, 9)
                + get_value(i, FEATURE_COUNT)
        })
        .collect();
    let x = FeatureMatrix::Dense(DenseMatrix::new(StridedArray::row_major(&x, FEATURE_COUNT))?);
    let data = Dataset::new(x, DenseMatrix::new(StridedArray::row_major(&y, 1))?, None)?;

    // Scaling each column's penalty by its standard deviation standardizes it without modifying X.
    let lasso = PenaltySpec {
        standardize: true,
        ..PenaltyFactors::uniform(FEATURE_COUNT, 1.0, 0.0).into()
    };
    let work = (ROW_COUNT * FEATURE_COUNT * FEATURE_COUNT) as f64;
    let (alphas, fit) = Limits::default().run(work, &|_| true, |runtime| {
        let workload = Workload {
            alpha_count: ALPHA_COUNT,
            ..Workload::default()
        };
        let problem = Problem::new(
            data,
            Splits::contiguous(ROW_COUNT, FOLD_COUNT)?,
            true,
            workload,
            runtime,
        )?;
        let alpha_max = problem.compute_alpha_max(&lasso, runtime)?;
        let alphas: Vec<f64> = (0..ALPHA_COUNT).map(|k| alpha_max / f64::from(1 << k)).collect();
        let request = FitRequest {
            validate: Validate::Errors,
            ..FitRequest::new(&lasso, &alphas)
        };
        let fit = problem.fit(&request, runtime)?;
        Ok((alphas, fit))
    })?;

    let compute_mean_error =
        |k: usize| fit.held_out.iter().map(|fold| fold.errors[k]).sum::<f64>() / FOLD_COUNT as f64;
    println!("   alpha  non-zeros  held-out error");
    for (k, solution) in fit.solutions.iter().enumerate() {
        println!(
            "{:8.4}  {:9}  {:14.4}",
            alphas[k],
            solution.columns.len(),
            compute_mean_error(k)
        );
    }

    let best = (0..ALPHA_COUNT)
        .min_by(|&a, &b| compute_mean_error(a).total_cmp(&compute_mean_error(b)))
        .unwrap_or(0);
    let terms = || {
        fit.solutions[best]
            .columns
            .iter()
            .zip(&fit.solutions[best].values)
    };
    print!(
        "\ny = {:.3}",
        fit.y_mean[0] - terms().map(|(&j, w)| w * fit.x_mean[j as usize]).sum::<f64>()
    );
    terms().for_each(|(j, w)| print!(" {w:+.3} x{j}"));
    println!();
    Ok(())
}
