from icl_ray.cli import main

main()
