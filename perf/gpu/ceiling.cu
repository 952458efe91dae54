// The flagship by hand: a thread takes one run, in registers, and leaves when it has ended.
// It does less than a scan: it finds no chaos or rates, and does not check that a run stays.
extern "C" __global__ void flagship(const double* kappas, const double* betas, const double* starts, int n_betas,
                                    int n_starts, int runs, int budget, signed char* outcomes, int* counts) {
  const int run = blockIdx.x * blockDim.x + threadIdx.x;
  if (run >= runs) return;
  const double kappa = kappas[run / n_starts / n_betas], beta = betas[run / n_starts % n_betas];
  const double step = 4 / ((sqrt(kappa) + 1) * (sqrt(kappa) + 1));
  const signed char converged = 0, cycle = 1, diverged = 2, undecided = 4;
  double x = starts[run % n_starts], v = 0;
  signed char outcome = undecided;
  int count = 0;
  for (int k = 0; k < budget && outcome == undecided; k += 64) {
    const double anchor_x = x, anchor_v = v, near = 1e-11 * (fabs(x) + fabs(v));
    bool returned = false;
#pragma unroll 16
    for (int j = 0; j < 64; j++) {
      v = beta * v - step * (x < 1 ? kappa * x : x < 2 ? x + (kappa - 1) : kappa * x - (kappa - 1));
      x += v;
      count += fabs(x) > 1e-8;
      returned |= fabs(x - anchor_x) + fabs(v - anchor_v) < near;
    }
    outcome = fabs(x) + fabs(v) <= 1e-8 ? converged : !(fabs(x) < 1e12) ? diverged : returned ? cycle : undecided;
  }
  outcomes[run] = outcome;
  counts[run] = count;
}
